"""Every sample after `.to("cuda")`, on tensors that have a device and no values.

torch then refuses a tensor that is left on the CPU. This is no run on a GPU: no kernel computes.
"""

import contextlib
import re
import traceback
from collections import defaultdict

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import modelconv
from modelconv.script.frontend.typer.helper_library import helper_names
from tests import cases

pytestmark = [
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch"),
    pytest.mark.filterwarnings("ignore"),
]

# Scripts whose author made a tensor on the CPU, which torch's own loader leaves there too.
_OWN_CPU_TENSORS = ("script_greedy_decoder", "strings", "compressed", "out", "operators")
_MUST_WAIT = {
    "all_moved",  # for an operator that only the CPU has
    "checked_below",  # indices of sparse tensors are checked before a kernel trusts them
    "checked_compressed",
    "checked_indices",
    "scatter_start",  # without a size, the largest index gives it, as in torch_scatter
    "pair_overflow",  # picks the few weights that can overflow, to spare a product of every pair
}
_MISMATCH = re.compile("same device|different devices")
_READS = ("_local_scalar_dense", "equal", "is_nonzero")
_WAITS = (*_READS, "masked_select", "nonzero")


def model_frames():
    frames = traceback.walk_stack(None)
    return [
        (x.f_code.co_name, line) for x, line in frames if "modelconv_model" in x.f_code.co_filename
    ]


class Values(TorchDispatchMode):
    """Keeps what each line reads from real tensors, and gives it again where they are fake.

    Also notes each helper that makes the host wait: for a value, or for a copy between devices.
    """

    def __init__(self):
        super().__init__()
        self.read, self.waiting, self.is_fake = defaultdict(list), set(), False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        devices = {x.device.type for x in tree_leaves(args) if isinstance(x, torch.Tensor)}
        devices |= {kwargs["device"].type} if kwargs.get("device") else set()
        is_copy = name in ("_to_copy", "copy_") and len(devices) > 1
        if "cuda" in devices and (is_copy or name in _WAITS):
            self.waiting |= {function for function, _ in model_frames()[:1]} & set(helper_names())
        if name not in _READS:
            return func(*args, **kwargs)
        values = self.read[name, *model_frames()]
        if not self.is_fake:
            values.append(func(*args, **kwargs))
            return values[-1]
        return values.pop(0) if values else func(*args, **kwargs)


def run(module, calls, device, values):
    with contextlib.ExitStack() as stack:
        if device == "cuda":
            values.is_fake = True
            stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()))
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        module.to(device)
        for method, args in calls:
            moved = tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), args)
            with values:
                getattr(module, method)(*moved)


def has_calls_that_move(case):
    return case.facts.get("calls") and case.path.stem not in _OWN_CPU_TENSORS


@cases.each("", where=has_calls_that_move)
def test_nothing_stays_on_the_cpu_or_waits_without_need(case):
    calls, values = [(call.method, call.args) for call in case.calls], Values()
    if "/gpu_" in case.name:  # the last argument takes the branch with the GPU's operator
        calls = [(method, (*args[:-1], torch.tensor(1))) for method, args in calls]
    run(modelconv.load(case.source), calls, "cpu", values)
    module, stop = modelconv.load(case.source), ""
    try:
        run(module, calls, "cuda", values)
    except (RuntimeError, ValueError) as error:
        stop = str(error).partition("\n")[0]
    assert not _MISMATCH.search(stop)
    assert values.waiting <= _MUST_WAIT
    if stop:
        pytest.skip(f"fake tensors go no further: {stop}")


def test_a_tensor_that_stays_on_the_cpu_is_noticed():
    case = cases.load("models/1.2.0/script_greedy_decoder")
    calls = [(call.method, call.args) for call in case.calls]
    with pytest.raises(RuntimeError, match=_MISMATCH):
        run(modelconv.load(case.source), calls, "cuda", Values())


def test_a_helper_that_waits_is_noticed():
    case, values = cases.load("operators/2.13.0/cpu_only"), Values()
    run(modelconv.load(case.source), [(x.method, x.args) for x in case.calls], "cuda", values)
    assert values.waiting == {"all_moved"}
