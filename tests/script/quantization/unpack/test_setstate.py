"""A quantized layer's `__setstate__` is evaluated by itself, without torch and within a budget."""

import pytest
import torch

import modelconv
from modelconv.api.prepare import open_prepared
from modelconv.model import DType, SavedState, Tensor
from modelconv.script.quantization.unpack import unpacked
from modelconv.tensors.prepacked import as_qint8
from tests import cases
from tests.script.quantization.models import edited
from tests.script.upgrading import model_of

NAME = "quantized/1.4.0/static_per_channel_script"
FIRST_LINE = b"    self.in_channels = (state)[0]\n"


def with_code(old, new):
    changed = []

    def change(key, data):
        if key.endswith(".py") and old in data:
            changed.append(key)
            return data.replace(old, new)
        return data

    source = edited(f"{NAME}.pt", change)
    assert changed
    return source


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"ops.quantized.conv2d_relu(", b"ops.other.library("),
        (FIRST_LINE, b"    self.in_channels = torch.add(torch.mul((state)[0], 1), 0)\n"),
    ],
    ids=["forward is refused", "it computes with numbers"],
)
def test_the_weights_are_found(old, new):
    state = modelconv.load_state_dict(with_code(old, new))
    for key, values in cases.load(NAME).packed.items():
        assert torch.equal(state[key].dequantize(), values)


@pytest.mark.parametrize(
    "lines",
    [
        b"    while True:\n      pass\n",
        b"    big = torch.mul([0], 1000000000000)\n",
        b"    kind = self.__class__\n",
    ],
    ids=["endless", "huge", "forbidden"],
)
def test_a_layer_is_left_as_saved_if_it_cannot_be_followed(lines):
    with open_prepared(with_code(FIRST_LINE, lines + FIRST_LINE)) as model:
        conv, linear = (model.root.submodules[name] for name in ("conv", "fc"))
    assert conv.saved_state and not conv.handles
    assert "weight" in linear.buffers


def test_weights_that_are_packed_in_a_loop():
    """The form of the dynamic LSTM of 1.3."""
    code = """
    def __setstate__(self,
        state: Tuple[Dict[str, List[str]], List[Tuple[Tensor, Optional[Tensor]]]]) -> None:
      overloads, pairs, = state
      self.__overloads__ = overloads
      self._all_weight_values = annotate(List[Tensor], [])
      for i in range(torch.len(pairs)):
        _0 = self._all_weight_values
        _1, _2, = pairs[i]
        _3 = torch.append(_0, ops.quantized.linear_prepack(_1, _2))
      return None
    """
    weights = [as_qint8(Tensor.of([n], DType.int8, (1, 1)), 0.5, 0) for n in (1, 2)]
    members = {"__overloads__": "Dict[str, List[str]]", "_all_weight_values": "List[Tensor]"}
    members["unused"] = "__torch__.Observer"
    saved = SavedState(({}, [(weight, None) for weight in weights]), members)
    root = unpacked(model_of(code, "1.3", saved_state=saved), salvage=False).root
    found = {key: tensor.storage for key, tensor in root.state()}
    assert found == {"weight_ih_l0": weights[0].storage, "weight_hh_l0": weights[1].storage}
