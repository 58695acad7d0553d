"""Save the networks whose loading is timed, with the release that runs this.

usage: OLD_PYTHON make_models.py FOLDER

torch 1.2 traces them and later releases script them. Those also trace Swin-T, and SSDlite without
its box filter, which needs an operator of torchvision. This needs that release's torchvision.
"""

import os
import sys

import torch
import torchvision

folder = sys.argv[1]
is_early = torch.__version__.startswith("1.2.")
os.makedirs(folder, exist_ok=True)
for name in ("resnet18", "densenet121") if is_early else ("resnet18", "densenet121", "swin_t"):
    model = getattr(torchvision.models, name)().eval()
    image = torch.zeros(1, 3, 224, 224)
    saved = (
        torch.jit.trace(model, image, check_trace=False) if is_early else torch.jit.script(model)
    )
    saved.save(os.path.join(folder, name + ".pt"))
if not is_early:

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            whole = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
                weights_backbone=None
            )
            self.backbone, self.head = whole.backbone, whole.head

        def forward(self, image):
            return tuple(self.head(list(self.backbone(image).values())).values())

    for name, model in (("swin_t", torchvision.models.swin_t()), ("ssdlite", Detector())):
        saved = torch.jit.trace(model.eval(), image, check_trace=False)
        saved.save(os.path.join(folder, name + "_traced.pt"))
