"""Makes samples/edges: archives at the edges of the container and the attribute table."""

from typing import Dict, List, Optional, Tuple

import recorder
import torch
from recorder import Call, Sample
from torch import jit, nn


class Scale(jit.ScriptModule):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3))

    @jit.script_method
    def forward(self, x):
        return x * self.weight


class Link(jit.ScriptModule):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    @jit.script_method
    def forward(self, x):
        return self.inner(x) + 1


def with_attributes(**attributes):
    module = Scale()
    for name, (value, kind) in attributes.items():
        setattr(module, name, jit.Attribute(value, kind))
    return Sample(module, [Call(torch.randn(3))], attributes=list(attributes))


def deep_tree():
    module = Scale()
    for _ in range(25):
        module = Link(module)
    return Sample(module, [Call(torch.randn(3))])


def int_boundaries():
    edges = [1 << bits for bits in (7, 8, 15, 16, 31, 32, 62)]
    values = [sign * edge + step for edge in edges for sign in (1, -1) for step in (-1, 0, 1)]
    return with_attributes(values=(values, List[int]))


def long_memo():
    # More than 255 memo entries, and one that is referred to after them.
    rows = [[f"word {index}"] for index in range(300)]
    return with_attributes(rows=(rows, List[List[str]]))


def nested_attributes():
    table = {"a": (1, [torch.randn(2)]), "": (-1, [torch.randn(1), torch.randn(3)])}
    return with_attributes(table=(table, Dict[str, Tuple[int, List[torch.Tensor]]]))


def optional_tensor():
    return with_attributes(mask=(torch.randn(3), Optional[torch.Tensor]))


def extra_folders():
    files = {"labels/en.txt": "cat\r\ndog\r\n", "empty": "", "model.json": "{}", "é.txt": "é"}
    return Sample(Scale(), [Call(torch.randn(3))], extra_files=files)


RECIPES = [deep_tree, int_boundaries, long_memo, nested_attributes, optional_tensor, extra_folders]

if __name__ == "__main__":
    recorder.main({recipe.__name__: recipe for recipe in RECIPES})
