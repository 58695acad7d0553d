"""The quantized layers of a frozen model compute their own step."""

import modelconv
from modelconv.decompiler.recover import steps
from tests import cases

CASE = "hidden-weights/1.12.1/static_for_mobile"


def test_each_layer_is_called():
    case, called = cases.load(CASE), []
    model = modelconv.load(case.source)
    for name, layer in model.named_children():
        layer.register_forward_hook(lambda *_, name=name: called.append(name))
    model(*case.calls[0].args)
    assert called == ["conv1", "conv2", "linear1"]


def test_a_step_that_does_not_expand_to_the_call_is_not_taken(monkeypatch):
    find = steps._steps

    def swapped(*given):
        found = find(*given)
        return dict(zip(found, reversed(found.values()), strict=True))

    monkeypatch.setattr(steps, "_steps", swapped)
    case = cases.load(CASE)
    case.check_module(modelconv.load(case.source))
