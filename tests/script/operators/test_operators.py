"""Every overload of every release is unchanged, rewritten or refused."""

import pytest

from modelconv.releases import Releases
from modelconv.script.ir.tree import Var
from modelconv.script.operators.refused import REFUSED, REFUSED_WHEN_OLD, UNKNOWN, refusal
from modelconv.script.operators.schemas import LATER, later_names, old_names
from modelconv.script.rules.rule import RULES
from tools import generate_operator_docs as docs

# Refused only with operands that are not literals.
_NEED_LITERALS = {"aten::_cudnn_rnn"}
# Old and new names of the same argument. Those of numbers and lists never had telling names.
_SAME_ARGUMENTS = {("sparse", "mat1"), ("dense", "mat2"), ("other", "src"), ("axis", "dim")}
_SAME_ARGUMENTS |= {
    ("tensors1", "self"),
    ("tensors2", "other"),
    ("tensors", "self"),
    ("other", "B"),
}
_SAME_ARGUMENTS |= {("from", "from_"), ("tensors", "qtensors"), ("qtensor", "self")}
_SAME_ARGUMENTS |= {("split_size", "split_sizes")}
# Forms that one release had, and those whose operands the typer reads as syntax or never makes.
_LATER_WITHOUT_A_FORM = {
    *("_scaled_dot_product_attention_math.", "choose_qparams_optimized.", "normal.functional"),
    *("scatter_reduce.two", "eq.enum", "ne.enum"),
    *("set_.source_Storage", "set_.source_Storage_storage_offset"),
    *("_cudnn_rnn.", "linalg_svd."),  # these need literals
}
_UNTELLING = {"self", "input", "a", "b", "x"}


def test_no_overload_is_left_without_a_meaning():
    unaccounted = {
        (found.schema.name, found.refusal)
        for found in docs.accounts()
        if found.refusal and not refusal(found.schema.name)
    }
    assert {name for name, _ in unaccounted} == _NEED_LITERALS, unaccounted


def test_every_later_name_is_unchanged_rewritten_or_refused_with_a_reason():
    kinds = docs.later_kinds()
    assert kinds.keys() == later_names()
    left = {name for name, kind in kinds.items() if kind not in ("unchanged", "rewritten")}
    assert {name for name in left if refusal(name, LATER) in (None, UNKNOWN)} == _NEED_LITERALS


def test_only_named_dimensions_out_and_passing_forms_are_refused_by_overload():
    def is_expected(argument):
        is_name = "str" in str(argument.type) and (
            "dim" in argument.name or "name" in argument.name
        )
        return (
            is_name or "Storage" in str(argument.type) or argument.keyword_only & argument.mutated
        )

    refused = (found.schema for found in docs.later_accounts() if found.refusal)
    assert {
        f"{schema.name.removeprefix('aten::')}.{schema.overload}"
        for schema in refused
        if not refusal(schema.name, LATER) and not any(map(is_expected, schema.arguments))
    } == _LATER_WITHOUT_A_FORM


def test_an_unchanged_call_gives_each_operand_to_the_same_argument():
    moved = {
        (call.schema.name, operand.name, argument.name)
        for found in (*docs.accounts(), *docs.later_accounts())
        if (call := found.unchanged)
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
        ("aten::fbgemm_linear_quantize_weight", "packed"),
        ("aten::gelu_", "no such operator"),
    ],
)
def test_refusal(name, reason):
    assert reason in refusal(name)


@pytest.mark.parametrize(
    ("name", "releases", "reason"),
    [
        ("aten::save", "2.1-2.15", "files"),
        ("prim::rpc_sync", "1.7", "other processes"),
        ("c10d::allreduce_", "2.1", "other processes"),
        ("aten::_unsafe_index_put", "2.1", "internal step"),
        ("aten::sparse_resize_", "1.12", "without checks"),
        ("prepacked::conv2d_clamp_run", "1.6", "packed"),
        ("torch_sparse::spmm_sum", "1.9", "'torch_sparse'"),
        ("deepmd::border_op", "2.1", "'deepmd-kit'"),
        ("aten::scaled_dot_product_attention", "1.6-1.8", "1.6 to 1.8 had no such operator"),
        ("aten::rfft", "1.9-1.11", "no such operator"),
    ],
)
def test_later_refusal(name, releases, reason):
    assert reason in refusal(name, Releases.of(releases))


@pytest.mark.parametrize("name", ["aten::grad", "prim::grad", "aten::angle", "torchvision::nms"])
def test_admitted_only_in_later_files(name):
    assert refusal(name) and refusal(name, Releases.of("1.6-1.8")) is None


def test_the_pages_are_current():
    for page, text in docs.pages().items():
        assert page.read_text() == text, "run tools/generate_operator_docs.py"
