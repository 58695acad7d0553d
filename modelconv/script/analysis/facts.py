"""The facts of an operator's result, from the words in its record.

An operator whose record has no facts for the release says nothing, which is always safe.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from modelconv.model import DIFFERENTIABLE_DTYPES, FLOATING_DTYPES, QUANTIZED_DTYPES, DType
from modelconv.releases import Release, Releases
from modelconv.script.analysis.aliases import reads_container
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Facts, Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.records import ResultFacts, record

ANY_DTYPE = Facts().dtypes
_INT64 = frozenset({DType.int64})
_COMPLEX = DIFFERENTIABLE_DTYPES - FLOATING_DTYPES


def _words(call: Call, release: Release) -> ResultFacts:
    return _words_for(call.schema.name, release.possible)


@lru_cache(maxsize=4096)
def _words_for(name: str, releases: Releases) -> ResultFacts:
    found, (first, last) = record(name).facts.items(), releases
    return next((x for span, x in found if first in span and last in span), ResultFacts())


def tensor_operands(call: Call) -> list[Facts]:
    found: list[Facts] = []
    for operand in call.operands:
        if operand is None or type(operand) is tree.Const:
            continue
        if type(operand) is not tree.MakeList and operand.type.kind is Kind.TENSOR:
            found.append(operand.type.facts)
            continue
        items = operand.items if isinstance(operand, tree.MakeList) else (operand,)
        for kind in [item.type for item in items if type(item) is not tree.Const]:
            inner = types.required(kind.args[0] if kind.kind is Kind.LIST else kind)
            if inner.kind is Kind.TENSOR:
                found.append(inner.facts)
    return found


def may_keep_strides(call: Call, release: Release) -> bool:
    """Whether the result was contiguous, while today it can follow a permuted operand."""
    if reads_container(call) or _words(call, release).strides not in ("new", "cast"):
        return False
    return not call.schema.mutates and not all(x.unpermuted for x in tensor_operands(call))


def ignored_layout(call: Call, release: Release) -> bool:
    """Whether the old result was laid out without regard to the strides of its operands."""
    if not release.before("1.5"):
        return False
    words = _words(call, release)
    if words.strides == "contiguous" or words.dtype == "shared":
        return True
    follows = record(call.schema.name).may_alias or call.schema.mutates or words.strides == "kept"
    return not follows and release.before("1.4")


def result_type(call: Call, release: Release) -> Type:
    """The type of `call`, with the facts of each tensor in it."""
    kind = call.type
    if call.schema.foreign:
        return kind
    if written := call.written:
        return written[0].type if kind == types.TENSOR == written[0].type else kind
    if call.schema.name in ("aten::__getitem__", "aten::_unwrap_optional"):
        container = call.operands[0]
        return container.type.args[-1] if container and container.type.args else kind
    if not kind.holds(Kind.TENSOR) or reads_container(call):
        return kind
    words, tensors = _words(call, release), tensor_operands(call)
    rank, has_dims = _rank(call, words.rank, tensors)
    dtypes = _dtypes(call, words.dtype, tensors, release) or ANY_DTYPE
    facts = _with_strides(Facts(dtypes, rank, has_dims or bool(rank)), call, words.strides, tensors)
    tensor = types.TENSOR.knowing(facts)
    if kind == types.TENSOR:
        return tensor
    if kind == types.list_of(types.TENSOR) and words.dtype == "first":
        return types.list_of(tensor)
    if kind.kind is Kind.TUPLE and set(kind.args) == {types.TENSOR}:
        if words.rest in ("indices", "lengths"):
            second = replace(facts, dtypes=_INT64, rank=rank if words.rest == "indices" else None)
            return types.tuple_of(tensor, types.TENSOR.knowing(second))
        if words.rest == "alike":
            return types.tuple_of(*[tensor] * len(kind.args))
    return kind


def _dtypes(call: Call, word: str, tensors: list[Facts], release: Release) -> frozenset[DType]:
    first = tensors[0].dtypes if tensors else ANY_DTYPE
    if not build.is_none(given := call.get("dtype") or call.get("out_dtype")):
        code = build.literal(given)
        return frozenset(dtype for dtype in DType if dtype.code == code)
    match word:
        case "first":
            return first
        case "last":
            return tensors[-1].dtypes
        case "floating":  # that of the first operand, which had to be floating
            return first & FLOATING_DTYPES
        case "default":
            return FLOATING_DTYPES
        case "shared":  # `cat` skipped empty tensors unseen, but refused to mix others
            return ANY_DTYPE.intersection(*(facts.dtypes for facts in tensors))
        case "chosen":
            return tensors[1].dtypes & tensors[2].dtypes if len(tensors) == 3 else ANY_DTYPE
        case "arithmetic":
            return _arithmetic_dtypes(call, tensors, release)
        case "truth":
            return frozenset({DType.uint8 if release.before("1.2") else DType.bool})
        case "power":
            promotes = len(tensors) < len(call.operands) or not release.before("1.3")
            return ANY_DTYPE if promotes and not first <= FLOATING_DTYPES else first
        case "sum":
            return frozenset(dtype if dtype in FLOATING_DTYPES else DType.int64 for dtype in first)
        case "number":
            known = {Kind.INT: _INT64, Kind.FLOAT: frozenset({DType.float64})}
            return known.get(walk.children(call)[0].type.kind, ANY_DTYPE)
        case "weighted":  # that of the input and the weight, which had to agree
            return first & tensors[1].dtypes
        case "inexact":  # integers become floating
            kept = first & (DIFFERENTIABLE_DTYPES | QUANTIZED_DTYPES)
            return kept if kept == first else kept | FLOATING_DTYPES
        case "widened":  # integers become int64
            return frozenset(
                dtype if dtype in DIFFERENTIABLE_DTYPES else DType.int64 for dtype in first
            )
        case "common":  # known only where the operands leave nothing to promote
            dtypes = frozenset[DType]().union(*(facts.dtypes for facts in tensors))
            if len(tensors) == 1 or len(dtypes) == 1:
                return dtypes
            return FLOATING_DTYPES if dtypes <= FLOATING_DTYPES else ANY_DTYPE
        case "real":  # as "promoted", but only the first operand is sure to count
            is_floating = walk.children(call)[0].type.facts.floating
            return _promoted_dtypes(call, tensors) if is_floating else ANY_DTYPE
        case "promoted":
            return _promoted_dtypes(call, tensors)
    return ANY_DTYPE if word == "any" else frozenset({DType[word]})


def _promoted_dtypes(call: Call, tensors: list[Facts]) -> frozenset[DType]:
    """From 1.5 on, when any operand that the code says nothing of may be complex."""
    kinds = [operand.type for operand in walk.children(call)]
    if any(kind.kind is Kind.FLOAT or kind.facts.floating for kind in kinds[:2]):
        by_number = any(types.required(x).kind in (Kind.COMPLEX, Kind.NUMBER) for x in kinds)
        by_tensor = any(facts.dtypes & _COMPLEX for facts in tensors)
        return DIFFERENTIABLE_DTYPES if by_number or by_tensor else FLOATING_DTYPES
    is_int64 = all(kind.kind is Kind.INT or kind.facts.dtypes == _INT64 for kind in kinds[:2])
    return _INT64 if is_int64 and call.short_name != "div" else ANY_DTYPE


def _arithmetic_dtypes(call: Call, tensors: list[Facts], release: Release) -> frozenset[DType]:
    if not release.before("1.3"):
        operands = [operand for operand in call.operands[:2] if operand]
        if any(x.type.kind is Kind.FLOAT or x.type.facts.floating for x in operands):
            return FLOATING_DTYPES
        is_int64 = [x.type.kind is Kind.INT or x.type.facts.dtypes == _INT64 for x in operands]
        return _INT64 if all(is_int64) else ANY_DTYPE
    # A 0-dim constant in second place ran as a number.
    second = call.operands[1]
    if isinstance(second, tree.TensorConstant) and second.type.facts.rank == 0:
        tensors = tensors[:1] if call.short_name != "rsub" else tensors
    if deciding := [facts.dtypes for facts in tensors if facts.has_dims]:
        return ANY_DTYPE.intersection(*deciding)
    if len(tensors) == 2 and any(x.floating and y.rank == 0 for x, y in (tensors, tensors[::-1])):
        return FLOATING_DTYPES
    dtypes = frozenset[DType]().union(*(facts.dtypes for facts in tensors))
    return dtypes | {DType.int16} if {DType.int8, DType.uint8} <= dtypes else dtypes


def _length(value: Expr | None) -> int | None:
    is_sizes = isinstance(value, tree.MakeList) and value.type.args[0] == types.INT
    return len(value.items) if is_sizes and isinstance(value, tree.MakeList) else None


def _rank(call: Call, word: str, tensors: list[Facts]) -> tuple[int | None, bool]:
    """The rank, if it is known, and whether it is sure to be above 0."""
    first = tensors[0] if tensors else Facts()
    match word:
        case "shape" | "same":  # the first operand's whole shape, or only its rank
            return first.rank, first.has_dims
        case "piece":  # a 0-dim tensor was refused
            return first.rank, True
        case "normalized" | "resized":  # as those two, of a batch; `cat` skipped empty vectors
            return None if first.rank == 1 else first.rank, True
        case "sizes":
            return _length(call.get("size") or call.get("shape")), False
        case "broadcast":
            ranks = [facts.rank for facts in tensors if facts.rank is not None]
            known = len(ranks) == len(tensors)
            return max(ranks, default=0) if known else None, any(x.has_dims for x in tensors)
        case "weight":  # a convolution that took only batches
            return call["weight"].type.facts.rank, True
        case "reduced":
            return _reduced_rank(call, tensors)
        case "less":
            return first.rank - 1 if first.rank else None, False
        case "more":
            return None if first.rank is None else first.rank + 1, True
        case "flat":
            return None, first.has_dims
        case "product":
            return None, any((facts.rank or 0) > 1 for facts in tensors)
        case "some" | "any":
            return None, word == "some"
    return int(word), False


def _reduced_rank(call: Call, tensors: list[Facts]) -> tuple[int | None, bool]:
    first, dim = tensors[0], call.get("dim")
    if dim is None:
        return 0 if len(tensors) == 1 else None, False
    if build.literal(call.get("keepdim")) is True:
        return first.rank, first.has_dims
    if not isinstance(call.get("keepdim"), tree.Const | None):
        return None, False
    dims = 1 if dim.type == types.INT else _length(dim)
    return max(first.rank - dims, 0) if first.rank and dims else None, False


def _with_strides(facts: Facts, call: Call, word: str, tensors: list[Facts]) -> Facts:
    if word == "any":
        return facts
    first = tensors[0] if tensors else Facts()
    was_contiguous = same = unpermuted = True
    for tensor in tensors:
        same, unpermuted = same and tensor.same_strides, unpermuted and tensor.unpermuted
    by_matrix = call.short_name == "matmul" and tensors[1].rank in (1, 2)
    match "contiguous" if by_matrix or not tensors else word:
        case "contiguous":  # then and today, whatever the operands
            was_contiguous = unpermuted = build.literal(call.get("memory_format")) in (None, 0)
            same = True
        case "permuted":  # it may be, then and today, whatever the operands
            was_contiguous = unpermuted = False
        case "kept":  # those of the operands, then and today
            was_contiguous = all(x.was_contiguous for x in tensors)
        case "cast":  # it was contiguous if it copied, which the dtypes alone can prove
            was_contiguous = first.was_contiguous or first.dtypes.isdisjoint(facts.dtypes)
            unpermuted = same = first.unpermuted
        case "view" | "reshaped":  # the second kind leaves a contiguous tensor so
            was_contiguous = first.was_contiguous and word == "reshaped"
            unpermuted, same = first.unpermuted, first.same_strides
        case "new":  # it was contiguous, and today follows the operands
            same = unpermuted
        case _:
            raise ValueError(f"{word} is no word for strides")
    if facts.rank is not None and facts.rank <= 1:
        unpermuted = same = True
    return Facts(facts.dtypes, facts.rank, facts.has_dims, was_contiguous, unpermuted, same)
