"""Meanings that changed after 1.4, recorded by the releases on both sides of each change.

usage: OLD_PYTHON samples/make/boundaries.py samples/operators [NAME ...]
"""

from functools import partial

import recorder
from operators import BRANCHES, scripted, traced

# Name: the releases that record it, and the lines of `forward`, as in operators.py.
TRACED = {
    "division": ("1.5 1.7", "ints / divisors, ints / 2, ints * 2.5, x / 2"),
    "floor_division": (
        "1.12 1.13",
        "torch.floor_divide(ints, divisors), torch.floor_divide(x, 0.7),"
        " ints.clone().floor_divide_(2), torch.floor_divide(ints.size(0) * 3, ints.size(0))",
    ),
    "fractions": (
        "1.7 1.8",
        "ints % 2.5, ints.fmod(3.5), ints.int().view(2, 3).trace(), x.angle()",
    ),
    "bounds": ("1.11 1.12", "ints.clamp(min=0.5), ints.clamp(-2.5, 3.5), ints.clamp_max(1.5)"),
    "shifts": ("1.6 1.11", "ints >> 1, ints << 3, x >> 1, x << 2"),
    "ties": ("1.5 1.6 1.7", "ties.max(1)[1], ties.min(1)[1], ties.argmax(1), ties.argmin(1)"),
    "first_linalg": ("1.8", "torch.linalg.matrix_rank(x), torch.linalg.svd(tall, False)[1]"),
    "middles": ("1.8", "x.median(1)[1]"),
    "past_the_edge": (
        "1.7 1.8",
        "F.max_pool2d(image, 1, 2, ceil_mode=True), F.avg_pool2d(image, 1, 2, ceil_mode=True)",
    ),
    "long_axes": (
        "1.8 1.12",
        "F.interpolate(image.repeat(1, 1, 4, 4), scale_factor=1.3),"
        " F.interpolate(image[0].repeat(1, 1, 4), scale_factor=2.3)",
    ),
    "to_one": (
        "1.9 1.10",
        "F.interpolate(image, (1, 3), mode='bilinear'), F.interpolate(image, 1, mode='bicubic'),"
        " F.interpolate(image, scale_factor=(0.5, 0.3), mode='bilinear'),"
        " F.interpolate(image, scale_factor=0.3, mode='bicubic')",
    ),
    "distances": (
        "1.9 1.10 1.12",
        "F.pairwise_distance(cube, -cube), F.cosine_similarity(x[:, :1], y),"
        " F.cosine_similarity(x * 1e-5, y * 1e-5)",
    ),
    "losses": (
        "1.10 1.12 1.13",
        "F.kl_div(x, y, reduction='none'), F.kl_div(x, y, log_target=True),"
        " F.cross_entropy(x, labels, ignore_index=1), F.cross_entropy(x, y.softmax(1))",
    ),
    "spectra": (
        "1.6 1.9 1.13",
        "z = torch.stft(w.view(-1), 8, 2); z, torch.istft(z, 8, 2),"
        " torch.istft(z, 8, 2, length=99)",
    ),
    "byte_masks": (
        "2.0",
        "z = row.clone(); z[mask] = 2.5; z, x.masked_fill(mask, 9), x.masked_select(mask),"
        " F.grid_sample(volume, midpoints, 'nearest', align_corners=True),"
        " cube.transpose(1, 2).flip(1).reshape(-1), torch.unique(labels, sorted=False)",
    ),
    "views": ("1.8", "cube.transpose(1, 2).flip(1).view(-1), F.gelu(x.t()).view(-1)"),
    "solvers": (
        "1.11",
        "torch.solve(tall.t(), square)[0], torch.eig(square)[0], torch.qr(tall)[1],"
        " torch.lstsq(tall, tall)[0][:3], torch.matrix_rank(x), torch.cholesky(x.mm(x.t()))",
    ),
}
SCRIPTED = {
    "fused_attention": (
        "1.12",
        "torch._native_multi_head_attention(cube, cube, cube, 4, 2, w[:12], w[:12, 0], w[12:], row,"
        " x[:2, :3] > 0.5)",
    ),
    "from_numbers": (
        "1.12",
        "none = torch.jit.annotate(List[int], []); torch.tensor(none), torch.as_tensor([none]),"
        " torch.tensor([float(half) / 3], dtype=torch.float64) * 1e9 % 1,"
        " torch.tensor([x.size(0) * 100], dtype=torch.uint8), half.expand([3], implicit=True)",
    ),
    "deprecated": (
        "2.13",
        "lu, pivots, _ = torch._lu_with_info(square); index = torch.zeros_like(x).long();"
        " byte = (row > 0).to(torch.uint8);"
        " lu, torch.lu_solve(x, lu, pivots), torch.chain_matmul([x]),"
        " torch.chain_matmul([x, tall]),"
        " torch.triangular_solve(cube, square, transpose=True), torch.nuclear_norm(x, True),"
        " torch.range(1, 0, -0.3), torch._aminmax(x, 1), torch.ger(row, row), cube.T, row[byte],"
        " x.scatter(0, index, y, reduce='add'), x.scatter(0, index, y, reduce='multiply'),"
        " torch.cross(x, y), torch.where(byte, x, y),"
        " torch.stft(w.view(-1), 8, 2, return_complex=False)",
    ),
    "compressed": (
        "2.13",
        "index = torch.arange(4); starts = torch._convert_indices_from_coo_to_csr(index, 4);"
        " torch.sparse_csr_tensor(starts, index, row, [4, 4]).to_dense(),"
        " torch.sparse_csc_tensor(starts, index.flip(0), row).to_dense(),"
        " torch._convert_indices_from_csr_to_coo(starts, index), x.to_sparse_csc().layout",
    ),
    "generators": (
        "2.13",
        "seeded = torch.Generator(); seeded.manual_seed(3);"
        " x.uniform_(generator=seeded), torch.rand([2], generator=torch.Generator())",
    ),
    "cpu_only": (
        "2.13",
        "torch._add_relu(x, y, alpha=2), torch._add_relu_(x.clone(), y), torch.histogram(x, 3),"
        " torch.histogramdd(x[:, :2], [2, 3])",
    ),
    "backward_slices": ("1.8", "z = [0, 1, 2, 3]; z[::-1], z[2::-1], z[3:0:-2], z[:1:-1]"),
    "default_dtypes": (
        "1.5 1.8",
        "torch.full([2], 7), torch.randperm(1), torch.randint(1, [2]), torch.tensor([1.5]),"
        " torch.linspace(0, 1), round(float(half) + 2.0), {'b': 1, 'a': 2}.keys()",
    ),
}


# As GPU_AND_CPU in operators.py, which torch 2.13 records.
ON_ONE_DEVICE = {
    "gpu_fused_convolution": (
        "torch.cudnn_convolution_relu(image, kernel, gain, [2, 1], [1, 0], [1, 2], 1)"
        " + torch.cudnn_convolution_add_relu(image, kernel, gain.view(2, 1, 1), 3, None,"
        " [2, 1], [1, 0], [1, 2], 1)",
        "torch.conv2d(image, kernel, gain, [2, 1], [1, 0], [1, 2]).relu()"
        " + (torch.conv2d(image, kernel, None, [2, 1], [1, 0], [1, 2])"
        " + 3 * gain.view(2, 1, 1)).relu()",
    ),
    "gpu_products": (
        "torch.mm(x.half(), w.t().half(), torch.float32)"
        " + torch.addmm(w[:, 0], x.half(), w.t().half(), torch.float32, alpha=2)",
        "torch.mm(x.half().float(), w.t().half().float())"
        " + torch.addmm(w[:, 0], x.half().float(), w.t().half().float(), alpha=2)",
    ),
    "gpu_pinned": ("x.pin_memory().add_(1) + x", "x.clone().add_(1) + x"),
}
SCRIPTED.update({name: ("2.13", BRANCHES.format(*pair)) for name, pair in ON_ONE_DEVICE.items()})


def recipes():
    release = recorder.RELEASE.rpartition(".")[0]
    return {
        name: partial(record, body)
        for record, table in ((traced, TRACED), (scripted, SCRIPTED))
        for name, (releases, body) in table.items()
        if release in releases.split()
    }


if __name__ == "__main__":
    recorder.main(recipes())
