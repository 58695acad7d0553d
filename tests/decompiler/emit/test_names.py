"""A file's names and strings are data, whatever they look like."""

import ast

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from modelconv.decompiler.identifiers import MODULE_MEMBERS
from modelconv.decompiler.spelling.literals import string
from modelconv.model import Attribute, Model, Module, Storage
from modelconv.writers import python
from modelconv.writers.options import WriteOptions
from tests.decompiler.snippets import (
    build,
    model,
    module,
    source_of,
    tensor,
    written_and_loaded,
)

NAMES = [
    *("class", "a-b", "0", "a.b", "", "None", "self", "torch", "load", "é", "\ufb01", "\u202e"),
    *("__private", "__class__", "__dict__", "forward", "eval", "type", "_modules"),
    *('"', "'''", "\\", "a\nb", "\0", '");raise SystemExit#', "x\nraise SystemExit\n", "{0}"),
]


def test_the_list_of_the_members_of_a_module_is_complete():
    assert {name for name in dir(torch.nn.Module()) if not name.startswith("__")} <= MODULE_MEMBERS


@pytest.mark.parametrize("name", NAMES)
def test_weights_and_submodules_keep_any_name(name, tmp_path):
    inner = module(buffers={name: tensor(3, requires_grad=False)})
    found = model(name=name, submodules={name: module(parameters={name: tensor(2)}), "b": inner})
    loaded = written_and_loaded(found, tmp_path)
    state = loaded.eval().state_dict()
    assert {key: tuple(value.shape) for key, value in state.items()} == {
        f"{name}.{name}": (2,),
        f"b.{name}": (3,),
    }
    assert not any(value.is_meta for value in state.values())


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("__")])
def test_code_reaches_members_of_any_name(name):
    quoted = "".join(
        char if char.isalnum() or not char.isascii() else f"\\{ord(char):03o}" for char in name
    )
    code = f"""
        def forward(self) -> Tuple[Tensor, str, str]:
          return (getattr(self.a, "{quoted}"), getattr(self.b, "{quoted}"), "{quoted}")
    """
    submodules = {
        "a": module(parameters={name: tensor(2)}),
        "b": module(attributes={name: Attribute("str", name)}),
    }
    weight, attribute, literal = build(model(code, submodules=submodules))()
    assert (weight.shape, attribute, literal) == ((2,), name, name)


def test_variables_and_methods_hide_nothing(tmp_path):
    found = model("""
        def forward(self, F: Tensor, len: List[int]) -> Tuple[Tensor, int]:
          math = torch.relu(F)
          return (torch.cat([math, math], 0), torch.len(len))
        def eval(self) -> int:
          return 7
    """)
    written = python.write(found, tmp_path / "folder", WriteOptions())
    assert "'eval' of the model is named 'eval_'" in written.warnings[0]
    loaded = written_and_loaded(found, tmp_path)
    assert loaded(torch.ones(1), [4, 5])[1] == 2
    assert (loaded.eval(), loaded.eval_()) == (loaded, 7)


def test_a_format_string_reaches_no_attribute():
    found = model("""
        def forward(self, x: str) -> str:
          return torch.format("{0.__class__} {x} {}\\"", x)
    """)
    assert build(found)("a") == '{0.__class__} {x} a"'


def test_the_producer_stays_out_of_the_code():
    source = source_of(Model(Module(), producer='"""\nraise SystemExit\n"""'))
    assert "SystemExit" not in source


def test_extra_files_stay_inside_the_folder(tmp_path):
    names = ["../escape", "/root", "..", "A", "a"]
    found = Model(Module(), extra_files={name: Storage.of(name, name.encode()) for name in names})
    python.write(found, tmp_path / "out", WriteOptions())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert sorted(path.read_text() for path in (tmp_path / "out/extra").iterdir()) == sorted(names)


@settings(max_examples=200)
@given(st.text(st.characters()))
def test_a_string_literal_is_the_string(text):
    written = string(text).text
    assert ast.literal_eval(written) == text
    assert written.isprintable()
