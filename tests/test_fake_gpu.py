"""Every sample after `.to("cuda")`, on tensors that have a device and no values.

torch then refuses a tensor that is left on the CPU. This is no run on a GPU: no kernel computes.
"""

from torch.fx.experimental.symbolic_shapes import ShapeEnv
import traceback

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import modelconv
from modelconv.script.frontend.typer.helper_library import helper_names
from tests import cases

pytestmark = [
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch"),
    pytest.mark.filterwarnings("ignore"),
]


_WAITING = ("_local_scalar_dense", "equal", "is_nonzero", "masked_select", "nonzero")


class Waits(TorchDispatchMode):
    """Notes each helper that makes the host wait: for a value, or for a copy between devices."""

    def __init__(self):
        super().__init__()
        self.helpers = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        devices = {x.device.type for x in tree_leaves(args) if isinstance(x, torch.Tensor)}
        devices |= {kwargs["device"].type} if kwargs.get("device") else set()
        is_copy = name in ("_to_copy", "copy_") and len(devices) > 1
        if is_copy or (name in _WAITING and "cuda" in devices):
            frames = (frame.f_code for frame, _ in traceback.walk_stack(None))
            names = {x.co_name for x in frames if x.co_filename.startswith("modelconv_model")}
            self.helpers |= names.intersection(helper_names())
        return func(*args, **kwargs)


def outcome(case):
    module, calls, waits = modelconv.load(case.source), case.calls, Waits()
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()), torch.no_grad():
        try:
            module.to("cuda")
            for call in calls:
                args = tree_map_only(torch.Tensor, lambda x: x.to("cuda"), call.args)
                with waits:
                    getattr(module, call.method)(*args)
        except Exception as error:
            return error, waits.helpers
    return None, waits.helpers
