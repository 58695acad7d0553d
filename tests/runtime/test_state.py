"""Members that only a `__setstate__` builds."""

from dataclasses import replace

import pytest

from modelconv.errors import CodeError
from modelconv.model import DType, SavedState, Tensor
from modelconv.runtime.state import restore
from tests.script.upgrading import model_of


def saved(body, state, kind, members, **more):
    code = f"def __setstate__(self, state: {kind}) -> None:\n  {body}\n  return None\n"
    return model_of(code, "1.12", saved_state=SavedState(state, members, **more))


def test_what_is_built_of_one_tensor_shares_its_memory():
    body = "self.whole = state\n  self.part = torch.select(state, 0, 1)"
    members = {"whole": "Tensor", "part": "Tensor", "absent": "Optional[Tensor]"}
    state = Tensor.of([1, 2], DType.int64, (2,))
    root = restore(saved(body, state, "Tensor", members, buffers=("whole", "part"))).root
    assert root.buffers["part"].numbers() == (2,)
    assert root.buffers["part"].storage is root.buffers["whole"].storage
    assert (root.attributes["absent"].value, root.saved_state) == (None, None)


def test_children_are_restored_in_their_order_and_before_their_owner():
    log = []
    body = "self.place = torch.len(state)\n  _0 = torch.append(state, 0)"
    a, b, model = (saved(body, log, "List[int]", {"place": "int"}) for _ in range(3))
    model = replace(model, root=replace(model.root, submodules={"a": a.root, "b": b.root}))
    places = {path: x.attributes["place"].value for path, x in restore(model).root.walk()}
    assert places == {("a",): 0, ("b",): 1, (): 2}


@pytest.mark.parametrize(
    ("body", "cause"),
    [("self.size = state[3]", "finds no such item"), ("pass", "size has no value")],
)
def test_a_failure_names_the_module(body, cause):
    child = saved(body, [1], "List[int]", {"size": "int"}).root
    with pytest.raises(CodeError, match=f"__setstate__ of the module 'inner' failed: .*{cause}"):
        restore(model_of("", "1.12", submodules={"inner": child}))
