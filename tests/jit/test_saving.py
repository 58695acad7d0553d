"""Saving a loaded module. torch's own loader, which is libtorch's, judges the file."""

import copy
import enum
import io
import pickle
from typing import Any, Optional

import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.jit._serialization import load

import modelconv
from modelconv.jit.saving import save
from tests import cases

TRACE = cases.load("callers/1.12.1/convnet_trace")
AWKWARD = [
    "later/1.4.0/script_greedy_decoder",
    "models/1.2.0/net_constants",
    "models/1.2.0/net_detector_head",
    "modern/1.12.1/classes",
    "modern/1.12.1/enums",
    "modern/1.13.1/class_state",
    "quantized/2.15.0/dynamic_gru_script",
    "torch-scatter/2.8.0/scripted",
]

pytestmark = pytest.mark.filterwarnings("ignore")


def reopened(module):
    data = module.save_to_buffer()
    return load(io.BytesIO(data)), modelconv.jit.load(io.BytesIO(data))


@pytest.mark.parametrize("name", [*(case.name for case in cases.find("callers")), *AWKWARD])
def test_it_goes_on_where_the_module_stood(name):
    """The calls share one state, so each is made on a module that was saved after the last."""
    case = cases.load(name)
    module = pickle.loads(pickle.dumps(modelconv.jit.load(case.source)))
    for call in case.calls[:3]:
        by_torch, module = reopened(module)
        for each in (by_torch, module):
            result = getattr(each, call.method)(*copy.deepcopy(call.args))
            case.check_result(result, call.result)


def test_load_fine_tune_and_save(tmp_path):
    module, arguments = modelconv.jit.load(TRACE.source).double(), TRACE.calls[0].args
    arguments = [x.double() for x in arguments]
    module(*arguments).sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    module[0].weight.requires_grad_(False)
    module[1].train(not module.training)
    (path := tmp_path / "model.pt").write_text("an earlier one")
    module.save(path, _extra_files={"a.txt": "text", "b": b"\0"})
    saved = load(str(path), _extra_files=(extra := {"a.txt": "", "b": ""}))
    assert extra == {"a.txt": b"text", "b": b"\0"}
    torch.testing.assert_close(saved.state_dict(), module.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(saved(*arguments), module(*arguments))

    def flags(root):
        modes = [(x.original_name, x.training) for x in root.modules()]
        return modes, [x.requires_grad for x in root.parameters()]

    assert flags(saved) == flags(module)


def test_attributes_are_saved_as_they_are_now():
    module = modelconv.jit.load(cases.load("models/1.2.0/attributes_tensor_list").source)
    name, items = next((k, x) for k, x in vars(module).items() if type(x) is list)
    items.append(torch.tensor([7.0]))
    assert getattr(reopened(module)[0], name)[-1].item() == 7
    items.append("no tensor")
    with pytest.raises(RuntimeError, match=name):
        module.save_to_buffer()


class Level(enum.Enum):
    HIGH = 10


def factor(level: Level) -> int:
    return level.value


class Scale(nn.Module):
    def forward(self, x):
        return x * factor(Level.HIGH)


def test_the_value_of_an_enums_member_is_read_back():
    module = modelconv.jit.load(io.BytesIO(script(Scale()).save_to_buffer()))
    assert [each(torch.ones(1)).item() for each in reopened(module)] == [10, 10]


class Optionally(nn.Module):
    def forward(self, x, given: Optional[Any] = None):  # noqa: UP045
        return x + (1 if given is not None else 0) + (0 if given is None else 2)


def test_none_is_told_from_any_other_value_once_torch_has_optimized():
    module = modelconv.jit.load(io.BytesIO(script(Optionally()).save_to_buffer()))
    for each in reopened(module):
        assert [each(torch.zeros(1), x).item() for x in (None, 5, None, "a")] == [0, 3, 0, 3]


def test_a_submodule_is_saved_alone():
    layer = modelconv.jit.load(cases.load("callers/1.12.1/containers").source).layers[0]
    save(layer, file := io.BytesIO())
    torch.testing.assert_close(load(io.BytesIO(file.getvalue())).state_dict(), layer.state_dict())


def test_the_weights_are_not_kept_twice():
    module = modelconv.jit.load(TRACE.source)
    assert pickle.dumps(module).count(module[0].weight.detach().numpy().tobytes()) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.__setitem__(0, nn.Conv2d(1, 1, 1)), "submodules of the model"),
        (lambda m: m.append(nn.ReLU()), "submodules of the model"),
        (lambda m: m.__setitem__(0, m[1]), "submodules of the model"),
        (lambda m: m[0].register_buffer("more", torch.ones(1)), "tensors of '0'"),
        (lambda m: setattr(m[0], "bias", None), "tensors of '0'"),
        (lambda m: setattr(m[0], "stride", (5, 5)), "`stride` of '0'"),
        (lambda m: setattr(m[0], "forward", print), "code of '0'"),
        (lambda m: m[0].register_forward_hook(print), "hooks of '0'"),
    ],
)
def test_a_changed_structure_is_refused(change, words, tmp_path):
    module = modelconv.jit.load(TRACE.source)
    change(module)
    (path := tmp_path / "model.pt").write_text("an earlier one")
    with pytest.raises(RuntimeError, match=rf"(?s){words}.*state_dict"):
        module.save(path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["an earlier one"]


def test_a_frozen_module_that_was_loaded_is_saved(installed):
    torch.jit.save(torch.jit.freeze(torch.jit.load(TRACE.source).eval()), file := io.BytesIO())
    TRACE.check_calls(load(io.BytesIO(file.getvalue())))
