"""Quantized, frozen and mobile models, in three steps that share only the types of `model.py`.

1. `unpack` makes each packed weight a member of its layer, and leaves a `Handle` in its place.
2. `forms` turns those members into plain integers or into floats.
3. `lowering` is the pass that restates each call on a handle with ordinary tensors.
"""
