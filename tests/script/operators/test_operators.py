"""Every old overload is unchanged, rewritten or refused."""

import pytest

from modelconv.script.ir.tree import Var
from modelconv.script.operators.refused import REFUSED, REFUSED_WHEN_OLD, refusal
from modelconv.script.operators.schemas import LATER, later_names, old_names
from modelconv.script.rules.rule import RULES
from tools import generate_operator_docs as docs

# Refused only with operands that are not literals.
_NEED_LITERALS = {"aten::_cudnn_rnn"}
# Old and new names of the same argument. Those of numbers and lists never had telling names.
_SAME_ARGUMENTS = {("sparse", "mat1"), ("dense", "mat2"), ("other", "src"), ("axis", "dim")}
_UNTELLING = {"self", "input", "a", "b", "x"}


def test_no_overload_is_left_without_a_meaning():
    unaccounted = {
        (found.schema.name, found.refusal)
        for found in docs.accounts()
        if found.refusal and not refusal(found.schema.name)
    }
    assert {name for name, _ in unaccounted} == _NEED_LITERALS, unaccounted


def test_an_unchanged_call_gives_each_operand_to_the_same_argument():
    moved = {
        (call.schema.name, operand.name, argument.name)
        for call in (found.unchanged for found in docs.accounts() if found.unchanged)
        for argument, operand in zip(call.schema.arguments, call.operands, strict=False)
        if isinstance(operand, Var)
        and operand.name not in (argument.name, *_UNTELLING)
        and not operand.name.startswith("_")
        and (operand.name, argument.name) not in _SAME_ARGUMENTS
    }
    assert not moved


def test_rules_name_only_operators_that_could_be_saved():
    saved = old_names() | later_names()
    assert not [name for rule in RULES for name in rule.operators if name not in saved]


def test_every_reason_refuses_something():
    given = {refusal(name) for name in old_names()} | {refusal(x, LATER) for x in later_names()}
    assert given >= {reason for reason, _ in REFUSED + REFUSED_WHEN_OLD}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("aten::save", "files"),
        ("aten::from_file", "files"),
        ("prim::PythonOp", "Python"),
        ("prim::GetAttr", "interpreter"),
        ("_caffe2::RoIAlign", "Caffe2"),
        ("aten::threshold_backward", "gradients"),
        ("aten::_index_put_impl_", "without checks"),
        ("aten::fbgemm_linear_int8_weight", "raw pointers"),
        ("aten::gelu_", "no such operator"),
    ],
)
def test_refusal(name, reason):
    assert reason in refusal(name)


def test_the_page_is_current():
    assert docs.PAGE.read_text() == docs.page(), "run tools/generate_operator_docs.py"
