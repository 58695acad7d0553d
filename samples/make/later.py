"""Makes the members_* cases of samples/later and samples/weights-only: what a state_dict holds."""

from typing import Optional, Tuple  # noqa: F401 (the type comment names Tuple)

import recorder
import torch
from recorder import Call, Sample
from torch import Tensor, jit, nn


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = torch.randn(3)
        self.weight = nn.Parameter(torch.randn(3))
        self.register_buffer("shift", torch.randn(3))
        self.view = self.plain[1:]
        self.steps = -200

    def forward(self, x):
        return x * self.weight + self.shift + self.plain + self.view.sum() + self.steps


class Maybe(nn.Module):
    offset: Optional[Tensor]

    def __init__(self):
        super().__init__()
        self.offset = torch.randn(3)

    def forward(self, x):
        offset = self.offset
        if offset is not None:
            x = x + offset
        return x


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.randn(3))
        self.weight = nn.Parameter(torch.randn(3))

    @jit.export
    def __getstate__(self):
        return self.weight, self.shift * 2, self.training

    @jit.export
    def __setstate__(self, state):
        # type: (Tuple[Tensor, Tensor, bool]) -> None
        self.weight = state[0]
        self.shift = state[1] / 2
        self.training = state[2]

    def forward(self, x):
        return x * self.weight + self.shift


def scripted(module_class, **facts):
    return lambda: Sample(jit.script(module_class()), [Call(torch.randn(3))], **facts)


if __name__ == "__main__":
    recorder.main(
        {
            "members_mixed": scripted(Mixed, shared_storage=[["plain", "view"]]),
            "members_optional": scripted(Maybe),
            "members_setstate": scripted(Restored),
        }
    )
