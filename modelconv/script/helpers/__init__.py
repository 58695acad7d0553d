"""Functions that state an old meaning in today's operators. They are parsed, never imported.

Python output copies a helper's text, and TorchScript output prints its typed tree. So a helper
keeps to what both languages read alike: annotated positional parameters, `if`, `for` over a
`range`, early `return`, operators, slices, `math`, and calls that map onto an `aten` operator with
the same arguments (`torch.NAME`, `x.NAME`, `F.NAME`, `torch.linalg.NAME`, `torch.fft.NAME`).
"""
