"""Before and after, and what must not be rewritten."""

import textwrap

import pytest
import torch

from modelconv.model import Attribute
from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model, module, source_of, tensor

END = 2**63 - 1
X = "def forward(self, x: Tensor) -> Tensor:\n"


def forward(body, **members):
    return model(X + textwrap.indent(textwrap.dedent(body), "  "), **members)


def body_of(found):
    method = source_of(found).partition("def forward(")[2].partition("\n\n\n")[0]
    return textwrap.dedent(method.partition(":\n")[2])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"torch.slice(torch.slice(x, 0, 0, {END}, 1), 1, 1, {END}, 1)", "x[:, 1:]"),
        ("torch.select(torch.select(x, 2, 5), 0, 1)", "x[:, :, 5][1]"),
        ("torch.slice(torch.select(x, 0, 1), 1, 0, 6, 2)", "x[1, :, :6:2]"),
        ("torch.select(x, -2, 0)", "x[..., 0, :]"),
        ("torch.softmax(torch.threshold(x, 0., 0.), 1)", "F.softmax(F.relu(x), dim=1)"),
        ("torch.threshold(x, 0., 1.)", "F.threshold(x, 0.0, 1.0)"),
        (
            "torch.sum(torch.neg(torch.matmul(x, x)), [1], True)",
            "(-(x @ x)).sum(dim=1, keepdim=True)",
        ),
    ],
)
def test_spelling(old, new):
    assert body_of(forward(f"return {old}")).replace(".contiguous()", "") == f"return {new}"


@pytest.mark.parametrize(
    ("word", "yes", "no"),
    [("and", "torch.ne(torch.dim(x), 3)", "_0"), ("or", "_0", "torch.ne(torch.dim(x), 3)")],
)
def test_and_and_or_as_release_1_0_wrote_them(word, yes, no):
    found = forward(f"""
        _0 = torch.ne(torch.dim(x), 2)
        if _0:
          _1 = {yes}
        else:
          _1 = {no}
        if _1:
          ops.prim.RaiseException("Exception")
        return x
    """)
    assert body_of(found).startswith(f"if x.dim() != 2 {word} x.dim() != 3:")


def test_a_read_does_not_move_past_a_write():
    found = forward("""
        _0 = torch.neg(x)
        _1 = torch.zero_(x)
        return torch.cat([_1, _0], 0)
    """)
    assert build(found)(torch.ones(1)).tolist() == [0, -1]


def test_a_size_does_not_move_past_a_change_of_shape():
    found = forward("""
        _0 = torch.size(x, 0)
        _1 = torch.unsqueeze_(x, 0)
        return torch.ones([_0])
    """)
    assert build(found)(torch.ones(3)).shape == (3,)


def test_values_that_a_loop_swaps_keep_apart():
    found = model("""
        def forward(self, n: int) -> Tuple[int, int]:
          a, b = 0, 1
          for i in range(n):
            a, b = b, torch.add(a, b)
          return (a, b)
    """)
    assert build(found)(10) == (55, 89)


def test_indexing_by_a_tensor_stays_a_copy():
    found = model("""
        def forward(self, x: Tensor, i: Tensor) -> Tensor:
          _0 = torch.index(x, [i])
          _1 = torch.zero_(_0)
          return x
    """)
    assert build(found)(torch.ones(2, 2), torch.tensor(0)).sum() == 4


def test_lists_stay_lists():
    found = model("""
        def forward(self, x: Tensor) -> Tuple[List[Tensor], bool]:
          return (torch.chunk(x, 2, 0), torch.eq(torch.size(x), [2]))
    """)
    chunks, is_equal = build(found)(torch.ones(2))
    assert (type(chunks), is_equal) == (list, True)


def linear_layer(**more):
    return module(parameters={"weight": tensor(2, 3), "bias": tensor(2), **more})


ADDMM = "return torch.addmm(self.fc.bias, x, torch.t(self.fc.weight), beta={}, alpha=1)"


@pytest.mark.parametrize(
    ("beta", "layer", "is_linear"),
    [
        (1, linear_layer(), True),
        (2, linear_layer(), False),
        (1, linear_layer(scale=tensor(1)), False),
    ],
)
def test_only_an_exact_linear_becomes_one(beta, layer, is_linear):
    built, x = build(forward(ADDMM.format(beta), submodules={"fc": layer})), torch.ones(1, 3)
    assert isinstance(built.fc, torch.nn.Linear) == is_linear
    torch.testing.assert_close(built(x), beta * built.fc.bias + x @ built.fc.weight.t())


def test_dropout_that_was_traced_as_on_stays_on():
    built = build(forward("return torch.dropout(torch.dropout(x, 0.5, True), 0.5, False)"))
    assert [child.training for child in built.children()] == [False]
    assert set(built.eval()(torch.ones(200)).tolist()) == {0, 2}


def test_a_small_constant_is_written_exactly_and_a_large_one_is_stored():
    small, large = torch.tensor([0.1, -0.0, 1e-45, float("inf")]), torch.randn(4, 100)
    found = model(
        "def forward(self) -> Tuple[Tensor, Tensor]:\n  return (CONSTANTS.c0, CONSTANTS.c1)",
        constants=[from_torch(small), from_torch(large)],
    )
    assert "[0.1, -0.0, 1e-45, math.inf]" in source_of(found)
    built = build(found)
    assert all(map(torch.equal, built(), (small, large)))
    assert not built.state_dict()


def test_an_attribute_that_is_a_weight_follows_it():
    weight = tensor(20)
    attributes = {"weights": Attribute("List[Tensor]", [weight])}
    built = build(model(parameters={"weight": weight}, attributes=attributes))
    assert built.weights[0].data_ptr() == built.weight.data_ptr()
    assert built.double().weights[0].dtype == torch.float64


def test_a_loop_flag_that_is_read_later_is_kept():
    found = model("""
        def forward(self, n: int, run: bool) -> Tuple[int, bool]:
          if run:
            more = torch.lt(n, 3)
            while more:
              n = torch.add(n, 1)
              more = torch.lt(n, 3)
          else:
            more = True
          return (n, more)
    """)
    assert build(found)(0, True) == (3, False)
