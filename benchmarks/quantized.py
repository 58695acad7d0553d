"""How fast a converted int8 MobileNetV2 runs, against torch's int8 kernels and the float network.

It needs a torch that can still quantize and trace, and torchvision.
"""

import tempfile
import warnings
from pathlib import Path

import torch
from runtime import median_seconds
from torchvision.models import quantization

import modelconv


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x = torch.randn(1, 3, 224, 224)
    network = quantization.mobilenet_v2()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # so that one batch gives it statistics
    network(torch.randn(4, 3, 224, 224))
    network.eval().fuse_model()
    network.qconfig = torch.ao.quantization.get_default_qconfig("fbgemm")
    observed = torch.ao.quantization.prepare(network)
    observed(x)
    kernels = torch.jit.trace(torch.ao.quantization.convert(observed), x)
    with tempfile.TemporaryDirectory() as scratch:
        kernels.save(path := Path(scratch, "int8.pt"))
        runs = {
            "torch's int8 kernels": kernels,
            "the float network, fused": network,
            "converted": modelconv.load(path),
            "converted with --dequantize": modelconv.load(path, dequantize=True),
        }
    seconds = median_seconds(list(runs.values()), x, rounds=30)
    for name, time in zip(runs, seconds, strict=True):
        ratios = f"{time / seconds[0]:.2f}x | {time / seconds[1]:.2f}x"
        print(f"| {name} | {time * 1000:.1f} ms | {ratios} |")


if __name__ == "__main__":
    with torch.no_grad():
        main()
