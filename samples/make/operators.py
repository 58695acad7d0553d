"""At least one case for every rule, recorded by the releases whose meaning the rule keeps.

usage: OLD_PYTHON samples/make/operators.py samples/operators [NAME ...]
"""

import math  # noqa: F401 (scripted cases use it)
import re
from functools import partial

import recorder
import torch
import torch.nn.functional as F
from recorder import MINOR, Call, Sample

NAN = float("nan")
INPUTS = {
    "x": lambda: torch.randn(3, 4),
    "y": lambda: torch.randn(3, 4),
    "row": lambda: torch.randn(4),
    "half": lambda: torch.tensor(0.5),
    "cube": lambda: torch.randn(2, 3, 4),
    "pairs": lambda: torch.randn(2, 3, 4, 2),
    "image": lambda: torch.randn(1, 2, 6, 5),
    "volume": lambda: torch.randn(1, 1, 2, 4, 2),
    "kernel": lambda: torch.randn(2, 2, 2, 2),
    "gain": lambda: torch.rand(2) + 0.5,
    "grid": lambda: torch.randn(1, 2, 3, 2),
    "midpoints": lambda: torch.tensor([[[[[0.0, 0.0, 0.0], [-2.0, 0.0, 1.0], [0.0, 2.0, 0.0]]]]]),
    "theta": lambda: torch.randn(1, 2, 3),
    "square": lambda: torch.rand(3, 3) + torch.diag(torch.tensor([2.0, 8.0, 5.0])),
    "tall": lambda: torch.randn(4, 3),
    "w": lambda: torch.randn(16, 4),
    "ints": lambda: torch.tensor([-7, -2, 1, 2, 9, 4]),
    "divisors": lambda: torch.tensor([2, -3, 4, 5, 2, 3]),
    "labels": lambda: torch.tensor([1, 1, 1]),
    "mask": lambda: torch.tensor([1, 0, 0, 1], dtype=torch.uint8),
    "ties": lambda: torch.tensor([[1.0, 2.0, 2.0, 0.0, 0.0], [NAN, 1.0, NAN, 1.0, 3.0]]),
    "odds": lambda: torch.tensor([0.0, 1.0, 0.3, 0.0]),
    "on_gpu": lambda: torch.tensor(0),
}

# Name: the minor versions that record it, and the lines of `forward`, whose arguments are the
# names of INPUTS that it uses.
TRACED = {
    "arithmetic": ("024", "ints / divisors, ints / 2, ints * 2.5, ints * half, x * 2, 1.5 - ints"),
    "ormqr": (
        "2",
        "square.ormqr(square[0], square + 1), square.t().ormqr(square[1], tall, False, True)",
    ),
    "alpha": ("1", "ints.add(divisors, alpha=2.5), ints.clone().div_(divisors).mul_(1.5)"),
    "comparisons": ("024", "ints >= 1.5, x > y, (x > 0) + (y > 0), ints.clone().lt_(2)"),
    "masks": (
        "024",
        "x.masked_fill(mask, 9), x.masked_select(mask), torch.where(mask, x, y), row[mask],"
        " x.masked_fill((row > 0).unsqueeze(0) & (y < 0), -1), x.masked_scatter(mask, y)",
    ),
    "assignment": ("14", "z = row.clone(); z[mask] = 2.5; z[z < 0] = 0; z"),
    "integer_numbers": (
        "04",
        "ints % 2.5, ints.fmod(3.5), ints.abs() ** 1.5, ints.clamp(min=0.5), ints.clamp(-2.5, 3.5),"
        " torch.addcdiv(ints, 3, ints, divisors), ints.int().view(2, 3).trace()",
    ),
    "crossed_bounds": ("02", "x.clamp(1, -1), ints.clamp(3, 0), F.hardtanh(x, 0.5, -0.5)"),
    "bits": ("03", "ints >> 1, ints.int() >> 2, ints << 3, x >> 1, x << 2, (x > 0) ^ 1, ints & 6"),
    "extremes": (
        "024",
        "tuple(ties.max(1)) + tuple(ties.min(1, True)) + (ties.argmax(1), ties[0].argmin(),"
        " torch.max(ties[1], ties[0]), torch.min(ties[0], ties[1]))",
    ),
    "strided_extremes": (
        "034",
        "z = torch.stack([ties[0], ties[0]]); z.t().argmax(0), z[:, 1:].argmax(1), z.t().argmin(),"
        " z.t().max(1)[1], z[:, 1:].min(1)[1], z.t().sigmoid().argmax(0), z[0, 1::2].argmin()",
    ),
    "ranks": ("2", "x.sum().flatten(), torch.nuclear_norm(x, True), F.prelu(x, row.view(1, 4))"),
    "unique_rows": ("0", "torch.unique(torch.cat([x, x]), True, True, 0)"),
    "large_kernel": ("01", "F.avg_pool2d(image, 7), F.max_pool2d(image, (2, 7), 3)"),
    "past_the_edge": (
        "024",
        "F.max_pool2d(image, 1, 2, 0, 1, True), F.avg_pool2d(image, 1, (2, 3), 0, True),"
        " F.max_pool1d(cube, 1, 2, 0, 1, True), F.avg_pool3d(volume, 1, 2, 0, True)",
    ),
    "upsampling": (
        "14",
        "F.interpolate(image, (1, 3), None, 'bilinear'), F.interpolate(cube, 1, None, 'linear'),"
        " F.interpolate(image, (4, 1), None, 'bicubic')",
    ),
    "grids": (
        "024",
        "F.grid_sample(image, grid), F.grid_sample(volume, midpoints, 'nearest'),"
        " F.affine_grid(theta, (1, 1, 2, 3)), F.affine_grid(theta, (1, 1, 1, 3))",
    ),
    "distances": (
        "04",
        "F.pairwise_distance(cube, cube * 2), F.triplet_margin_loss(cube, -cube, cube + 1),"
        " F.cosine_similarity(x * 1e-5, y * 1e-5), F.cosine_similarity(x[:, :1], y)",
    ),
    "losses": (
        "04",
        "F.binary_cross_entropy(odds, 1 - odds, reduction='none'), F.kl_div(x, y),"
        " F.nll_loss(x, labels, ignore_index=1), F.nll_loss(x, labels, row.abs()),"
        " F.multi_margin_loss(row, labels[:1], reduction='none'),"
        " F.multilabel_margin_loss(row, mask.long(), reduction='none')",
    ),
    "ranking": ("3", "F.margin_ranking_loss(x, y, row.sign(), 0.5, reduction='none')"),
    "poisson": ("2", "torch.poisson_nll_loss(x, y.abs() + 1, True, True, 1e-8, 0)"),
    "solvers": (
        "0",
        "torch.gesv(x, square) + torch.gels(row, tall) + (torch.potrs(x[:, 0], square),"
        " torch.potri(square), torch.trtrs(x, square)[0], torch.cross(square, square.t()),"
        " x[:1, :3].btrisolve(*square[None].btrifact()))",
    ),
    "later_solvers": ("4", "tuple(torch.solve(x, square)) + tuple(torch.lstsq(square, x))"),
    "factorizations": (
        "1",
        "s = square.mm(square.t()); q, r = tall.qr(); tuple(torch.pstrf(s)) + (s.cholesky(), q, r,"
        " torch.matrix_rank(tall), torch.matrix_rank(s, 30.0), torch.frobenius_norm(x))",
    ),
    "eigenvalues": (
        "14",
        "e, v = square.symeig(True); u, s, t = x.svd();"
        " tuple(square.symeig()) + (v.abs(), square.eig()[0], u.abs())",
    ),
    "spectra": (
        "04",
        "pairs.fft(2), pairs.ifft(1, True), cube.rfft(2), cube.rfft(1, onesided=False),"
        " pairs.irfft(1), cube.rfft(2).irfft(2, signal_sizes=(3, 4)), x.view(-1).stft(4)",
    ),
    "unfold": ("1", "F.fold(F.unfold(image, 2), (6, 5), 2)"),
    "orders": (
        "1",
        "x.sort(1)[1], x.topk(2)[1], torch.unique(ints, sorted=False).sum(),"
        " torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[1]",
    ),
    "training": (
        "2",
        "F.dropout(x, 1.0, True), F.batch_norm(x, row * 0, row * 0 + 1, training=True),"
        " F.rrelu(x.abs(), training=True)",
    ),
}
SCRIPTED = {
    "kernels": (
        "0",
        "x._th_abs(), ints._th_gt(1), x._thnn_tanh_forward(), ties._th_max(1, False)[1],"
        " x.max_values(1), torch._s_where(x > 0, x, y)",
    ),
    "default_dtypes": (
        "034",
        "torch.arange(x.size(0)), torch.full([2], 7), torch.randperm(1), torch.randint(1, [2])",
    ),
    "from_numbers": ("14", "torch.tensor([0.1]), torch.tensor(x.size(0)), torch.tensor([True])"),
    "bool_number": ("2", "(x.sum() > 0).item()"),
    "default_steps": ("0", "torch.linspace(0, 1) * half, torch.logspace(0, 1)"),
    "out": ("14", "torch.max(ties[1], ties[0], out=torch.zeros([5])), torch.abs(x, out=y * 0)"),
    "scatter_number": ("1", "x.scatter(1, labels.unsqueeze(1), half)"),
    "interpolate": (
        "12",
        "F.interpolate(image, scale_factor=1.5), F.interpolate(image, 3, None, 'area'),"
        " F.interpolate(image, None, 0.3, 'bilinear', False), F.adaptive_avg_pool2d(image, 2)",
    ),
    "convolution_kernels": (
        "1",
        "image.thnn_conv_dilated2d(kernel, [2, 2], gain, [1, 1], [1, 0], [2, 1]),"
        " image.thnn_conv_transpose2d(kernel, [2, 2], gain, [2, 2], [1, 0], [1, 1], [1, 1]),"
        " x.elu(2, 3, 4)",
    ),
    "layer_norm_kernel": ("2", "torch.native_layer_norm(cube, x, y, 2, 12, 1e-5)"),
    "powers": ("124", "x.size(0) ** 2, x.size(1) ** 0.75, math.floor(float(half) - 3.0)"),
    "rounding": ("24", "round(float(half)), round(-float(half) - 2.0), round(float(half) - 0.1)"),
    "dict_order": ("1", "d = {'pear': x, 'Zoo': y, 'fig': row}; d.keys(), d.values()"),
    "dict_items": (
        "24",
        "d = {30: x, -4: y, 7: row}; d.keys(), d.values(), d.items(), d.popitem(), d.keys()",
    ),
    "truth": ("01", "bool(half), bool(half * 3)"),
    "seed": ("2", "torch.manual_seed(1); torch.trapz(divisors[1:].long()).float()"),
    "sparse": ("2", "torch.sparse_coo_tensor(labels.unsqueeze(0), row[:3], [4]).to_dense()"),
    "written_pieces": ("2", "z = x * 2; left, right = z.chunk(2, 1); left.sigmoid_(); z, right"),
    "written_slices": ("2", "z = x * 2; rows = z.unbind(0); rows[1].sigmoid_(); z, rows[2]"),
    "quantize_1_1": ("1", "torch.quantize_linear(x, 0.1, 60).dequantize()"),
    "run_time_scale_1_1": ("1", "torch.quantize_linear(x, float(half) / 5.0, 60).dequantize()"),
    "run_time_scale": (
        "2",
        "q = torch.quantize_linear(image.permute(0, 2, 3, 1), float(half) / 5.0, 60, 13);"
        " torch.ops.quantized.max_pool2d(q, [1, 1], [1, 1], [0, 0], [1, 1]).dequantize()",
    ),
    "quantize": (
        "2",
        "q = torch.quantize_linear(image.permute(0, 2, 3, 1), 0.1, 60, 13);"
        " torch.ops.quantized.max_pool2d(q, [1, 1], [1, 1], [0, 0], [1, 1]).dequantize(),"
        " torch.ops.quantized.relu(q).dequantize()",
    ),
    "fake_quantize": (
        "4",
        "torch.fake_quantize_per_channel_affine(x, row.abs()[:3], labels, 0, 0, 255)",
    ),
}
# No GPU recorded these. Each holds an operator of CUDA, and runs what it stood for on a CPU.
GPU_AND_CPU = {
    "gpu_sampling": (
        "torch.cudnn_grid_sampler(image, torch.cudnn_affine_grid_generator(theta, 1, 2, 3, 4))",
        "torch.grid_sampler(image, torch.affine_grid_generator(theta, [1, 2, 3, 4]), 0, 0)",
    ),
    "gpu_convolution": (
        "torch.cudnn_convolution(image, kernel, gain, [1, 0], [2, 1], [1, 2], 1, False, False)",
        "torch.conv2d(image, kernel, gain, [2, 1], [1, 0], [1, 2], 1)",
    ),
    "gpu_batch_norm": (
        "torch.cudnn_batch_norm(image, gain, -gain, gain / 2, gain, False, 0.1, 1e-3)[0]",
        "torch.batch_norm(image, gain, -gain, gain / 2, gain, False, 0.1, 1e-3, False)",
    ),
    "gpu_lstm_cell": (
        "torch.ops.aten._thnn_fused_lstm_cell(x.mm(w.t()), y.mm(w.t()), -y,"
        " w.sum(1), w.mean(1))[0]",
        "torch.lstm_cell(x, [y, -y], w, w, w.sum(1), w.mean(1))[0]",
    ),
    "gpu_gru_cell": (
        "torch.ops.aten._thnn_fused_gru_cell(x.mm(w[:12].t()), y.mm(w[4:].t()), y, None,"
        " w[4:].sum(1))[0]",
        "torch.gru_cell(x, y, w[:12], w[4:], None, w[4:].sum(1))",
    ),
    "gpu_lstm": (
        "torch._cudnn_rnn(cube, [w, -w], 2, None, x.unsqueeze(0), y.unsqueeze(0), 2, 4, 1, False,"
        " 0.0, False, False, torch.jit.annotate(List[int], []), None)[0]",
        "torch.lstm(cube, [x.unsqueeze(0), y.unsqueeze(0)], [w, -w], False, 1, 0.0, False, False,"
        " False)[0]",
    ),
}


BRANCHES = "if bool(on_gpu):;     z = {}; else:;     z = {}; z"


def forward(body):
    """The source of the method, and its arguments."""
    used = set(re.findall(r"(?<![\w.'])\w+", body))
    names = [name for name in INPUTS if name in used]
    *steps, result = body.split("; ")
    lines = [f"def forward(self, {', '.join(names)}):", *steps, f"return {result}"]
    return "\n    ".join(lines) + "\n", [INPUTS[name]() for name in names]


def traced(body):
    source, args = forward(body)
    members = {}
    exec(source, {"torch": torch, "F": F}, members)
    module = type("Operators", (torch.nn.Module,), members)()
    trace = torch.jit.trace(module, tuple(arg.clone() for arg in args), check_trace=False)
    return Sample(trace, [Call(*args)], traced=True)


def scripted(body):
    source, args = forward(body)
    module = torch.jit.ScriptModule()
    module.define(source)
    return Sample(module, [Call(*args)])


def recipes():
    on_gpu = {name: ("2", BRANCHES.format(*pair)) for name, pair in GPU_AND_CPU.items()}
    return {
        name: partial(record, body)
        for record, table in ((traced, TRACED), (scripted, SCRIPTED), (scripted, on_gpu))
        for name, (minors, body) in table.items()
        if str(MINOR) in minors
    }


if __name__ == "__main__":
    recorder.main(recipes())
