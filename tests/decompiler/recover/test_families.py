"""One class of the author's is one class, whatever differs among its modules."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from modelconv.decompiler.recover import families
from tests.decompiler.snippets import scripted

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self, inputs, outputs, parts, act):
        super().__init__()
        self.fc, self.act, self.parts = nn.Linear(inputs, outputs), act, parts
        self.shortcut = nn.Linear(inputs, outputs) if inputs != outputs else None

    def forward(self, x):
        y = self.act(self.fc(x)).view(x.size(0), self.parts, -1).softmax(-1).flatten(1)
        return y + (x if self.shortcut is None else self.shortcut(x))


def blocks():
    return nn.Sequential(
        Block(4, 6, 2, nn.Tanh()), Block(6, 6, 3, nn.Tanh()), Block(6, 6, 1, nn.Identity())
    ).eval()


def assert_same(loaded, original):
    torch.testing.assert_close(loaded(X), original(X))
    assert list(loaded.state_dict()) == list(original.state_dict())


def test_sizes_and_children_are_arguments():
    loaded = scripted(original := blocks(), X)
    assert {type(block).__name__ for block in loaded} == {"Block"}
    assert loaded[0].act is not loaded[1].act
    assert_same(loaded, original)


def test_code_that_does_not_expand_to_its_own_is_not_taken(monkeypatch):
    filled = families._filled
    monkeypatch.setattr(families, "_filled", lambda methods, values: filled(methods, values[::-1]))
    monkeypatch.setattr(families, "_make_settings", lambda plan, nodes: None)
    assert_same(scripted(original := blocks(), X), original)


class Dense(nn.Module):
    def __init__(self, inputs, outputs, bias):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs))
        self.bias = nn.Parameter(torch.randn(outputs)) if bias else None
        self.seen = [outputs]

    def forward(self, x):
        self.seen.append(x.size(0))
        return F.linear(x, self.weight, self.bias)


def test_a_parameter_may_be_absent():
    loaded = scripted(original := nn.Sequential(Dense(4, 5, False), Dense(5, 2, True)))
    assert type(loaded[0]) is type(loaded[1])
    assert loaded[0].bias is None
    assert_same(loaded, original)


class Pair(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = Dense(4, width, True), Dense(4, width, True)

    def forward(self, x):
        return x + self.first(x).sum() + self.second(x[:1]).sum()


@pytest.mark.parametrize("index", [0, 1])
def test_equal_lists_stay_two(index):
    loaded = scripted(nn.Sequential(Pair(2), Pair(5)))
    assert type(loaded[0]) is type(loaded[1])
    loaded(X)
    assert (loaded[index].first.seen[1:], loaded[index].second.seen[1:]) == ([3], [1])


class Table(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.numbers = list(range(length))

    def forward(self, x):
        return x + sum(self.numbers)


def test_a_long_attribute_and_a_short_one_share_a_class():
    loaded = scripted(original := nn.Sequential(Table(3), Table(50)))
    assert type(loaded[0]) is type(loaded[1])
    assert_same(loaded, original)


class Step(nn.Module):
    def __init__(self, has_norm, *shape):
        super().__init__()
        self.norm = nn.LayerNorm(4) if has_norm else None
        self.register_buffer("shift", torch.ones(shape))

    def forward(self, x):
        if self.norm is not None:
            x = self.norm(x)
        return x.tanh() + self.shift


def test_a_submodule_may_be_none_and_a_tensor_of_any_rank():
    original = nn.Sequential(Step(True, 4), Step(False, 3, 4), Step(True, 1))
    loaded = scripted(original)
    assert len({type(step) for step in loaded}) == 1
    assert loaded[1].norm is None
    assert_same(loaded, original)


class Scaled(nn.Module):
    def __init__(self, projects):
        super().__init__()
        self.projection = nn.Linear(4, 4) if projects else None

    def forward(self, x, scale: float = 1.0):
        if self.projection is not None:
            x = self.projection(x)
        return x * scale


def test_what_is_known_of_one_modules_arguments_makes_no_second_class():
    loaded = scripted(original := nn.Sequential(Scaled(False), Scaled(True)))
    assert type(loaded[0]) is type(loaded[1])
    assert_same(loaded, original)
