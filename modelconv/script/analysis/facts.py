"""The facts of an operator's result, as the old releases computed it.

An operator that no table names says nothing about its result, which is always safe.
"""

from __future__ import annotations

from dataclasses import replace

from modelconv.model import FLOATING_DTYPES, DType, Release
from modelconv.script.analysis.aliases import may_alias, reads_container, written_operands
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Facts, Kind, Type
from modelconv.script.operators import build, per_rank

ANY_DTYPE = Facts().dtypes
_INT64 = frozenset({DType.int64})


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _sized(text: str) -> frozenset[str]:
    return _names(per_rank(text))


_ARITHMETIC = _names("add sub mul div rsub")
_COMPARISONS = _names("eq ne lt le gt ge isnan")
_CASTS = {
    f"_cast_{name}": DType[dtype]
    for name, dtype in zip(
        "Byte Char Short Int Long Half Float Double".split(),
        "uint8 int8 int16 int32 int64 float16 float32 float64".split(),
        strict=True,
    )
}
# Each result has the dtype and the rank of the first operand.
_POINTWISE = _names(
    "abs neg sign relu threshold clamp clamp_min clamp_max clone detach contiguous cpu cuda"
    " dropout feature_dropout alpha_dropout feature_alpha_dropout transpose t permute slice narrow"
    " flip roll tril triu constant_pad_nd chunk split split_with_sizes hardtanh pixel_shuffle"
    " zeros_like ones_like empty_like full_like"
)
# The same, but only floating tensors were accepted.
_FLOATING_POINTWISE = _names(
    "sigmoid tanh exp expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh"
    " erf erfc floor ceil round trunc frac softmax log_softmax leaky_relu elu selu celu gelu prelu"
    " rrelu softplus softshrink hardshrink log_sigmoid glu rand_like randn_like"
)
# Floating results that have dimensions.
_LAYERS = _names(
    "batch_norm instance_norm layer_norm group_norm lstm gru rnn_tanh rnn_relu lstm_cell gru_cell"
    " rnn_tanh_cell rnn_relu_cell grid_sampler affine_grid_generator upsample_linear1d"
    " upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d __interpolate __upsample"
    " __upsample_nearest __upsample_bilinear"
) | _sized(
    "max_pool#d max_pool#d_with_indices avg_pool#d adaptive_avg_pool#d adaptive_max_pool#d"
    " max_unpool#d upsample_nearest#d reflection_pad#d replication_pad#d"
)
# All tensor operands had to share the result's dtype, and the result has dimensions.
_CONVOLUTIONS = _names("_convolution convolution") | _sized("conv#d conv_transpose#d")
_PRODUCTS = _CONVOLUTIONS | _names(
    "mm bmm addmm baddbmm addbmm mv addmv ger addr bilinear cat stack"
)
# The first result has the dtype of the first operand.
_SAME_DTYPE = _names(
    "view view_as reshape reshape_as flatten squeeze unsqueeze select unbind expand expand_as"
    " repeat index index_select gather masked_fill masked_select masked_scatter scatter scatter_add"
    " embedding max min sort topk kthvalue median mode mean std var norm unfold diag diagonal pow"
    " _pack_padded_sequence _pad_packed_sequence"
)
_SECOND_IS_INDEX = _names(
    "max min sort topk kthvalue median mode _pack_padded_sequence _pad_packed_sequence"
) | _sized("max_pool#d_with_indices adaptive_max_pool#d")
_INDICES = _names("argmax argmin _argmax _argmin argsort nonzero")
_SUMS = _names("sum prod cumsum cumprod")
_FIXED_RANKS = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3, "mv": 1, "addmv": 1, "nonzero": 2}
_FIXED_RANKS |= {"arange": 1, "linspace": 1, "eye": 2, "NumToTensor": 0, "scalar_tensor": 0}
_KEEP_RANK = ("pool", "norm", "pad", "upsample", "interpolate")
_REDUCTIONS = _names("sum prod mean max min norm std var")

# These kept the strides of their operands then, as they do today.
_KEPT_STRIDES = _ARITHMETIC | _names("relu threshold")
# These give a contiguous result today too, whatever their operands.
_ALWAYS_CONTIGUOUS = _names(
    "mm bmm addmm baddbmm mv addmv linear embedding softmax log_softmax layer_norm contiguous"
    " index_select gather repeat sum mean lstm_cell gru_cell"
)
# Their results can be permuted whatever their operands, and were then too.
_PERMUTING = _names(
    "t transpose permute as_strided unfold diagonal lstm gru rnn_tanh rnn_relu einsum rot90 stft"
    " matmul index nonzero _pad_packed_sequence inverse pinverse cholesky cholesky_solve"
    " cholesky_inverse qr svd symeig eig solve gesv gels lstsq triangular_solve trtrs potrs potri"
    " btrifact btrisolve _lu_with_info lu_solve"
)
_RESHAPING = _names("view view_as reshape reshape_as flatten squeeze unsqueeze detach")
_COPYING_CASTS = _names("to type_as cpu cuda") | frozenset(_CASTS)


def tensor_operands(call: Call) -> list[Facts]:
    found: list[Facts] = []
    for operand in call.operands:
        items = operand.items if isinstance(operand, tree.MakeList) else (operand,)
        for kind in (item.type for item in items if item and not build.is_none(item)):
            inner = types.required(kind.args[0] if kind.kind is Kind.LIST else kind)
            if inner.kind is Kind.TENSOR:
                found.append(inner.facts)
    return found


def may_keep_strides(call: Call) -> bool:
    """Whether the result was contiguous, while today it can follow a permuted operand."""
    name = call.short_name
    is_view = reads_container(call) or (may_alias(call.schema.name) and name not in _COPYING_CASTS)
    if is_view or call.schema.mutates or name in _KEPT_STRIDES | _ALWAYS_CONTIGUOUS | _PERMUTING:
        return False
    return not all(facts.unpermuted for facts in tensor_operands(call))


def ignored_layout(call: Call, release: Release) -> bool:
    """Whether the old result was laid out without regard to the strides of its operands."""
    name = call.short_name
    if name in _ALWAYS_CONTIGUOUS or name in _PRODUCTS or name == "matmul":
        return True
    follows = may_alias(call.schema.name) or call.schema.mutates or name in _KEPT_STRIDES
    return not follows and release < Release.V1_4


def result_type(call: Call, release: Release) -> Type:
    """The type of `call`, with the facts of each tensor in it."""
    kind = call.type
    if written := written_operands(call):
        return written[0].type if kind == types.TENSOR == written[0].type else kind
    if call.schema.name in ("aten::__getitem__", "aten::_unwrap_optional"):
        container = call.operands[0]
        return container.type.args[-1] if container and container.type.args else kind
    if "Tensor" not in str(kind) or reads_container(call):
        return kind
    name, tensors = call.short_name, tensor_operands(call)
    rank, has_dims = _rank(call, name, tensors)
    has_dims = has_dims or bool(rank)
    dtypes = _dtypes(call, name, tensors, release) or ANY_DTYPE
    facts = _with_strides(Facts(dtypes, rank, has_dims), call, name, tensors)
    tensor = types.TENSOR.knowing(facts)
    if kind == types.TENSOR:
        return tensor
    if kind == types.list_of(types.TENSOR) and name in _POINTWISE | _SAME_DTYPE:
        return types.list_of(tensor)
    if kind.kind is Kind.TUPLE and set(kind.args) == {types.TENSOR}:
        if name in _SECOND_IS_INDEX:
            indices = replace(facts, dtypes=_INT64, rank=None if "pack" in name else rank)
            return types.tuple_of(tensor, types.TENSOR.knowing(indices))
        if name in _LAYERS:
            return types.tuple_of(*[tensor] * len(kind.args))
    return kind


def _dtypes(call: Call, name: str, tensors: list[Facts], release: Release) -> frozenset[DType]:
    first = tensors[0].dtypes if tensors else ANY_DTYPE
    if not build.is_none(given := call.get("dtype")):
        code = build.literal(given)
        return frozenset(dtype for dtype in DType if dtype.code == code)
    if name in _ARITHMETIC:
        return _arithmetic_dtypes(call, tensors, release)
    if name in _COMPARISONS:
        return frozenset({DType.bool if release >= Release.V1_2 else DType.uint8})
    if name in _CASTS:
        return frozenset({_CASTS[name]})
    if name in ("to", "type_as"):
        return tensors[-1].dtypes
    if name in _FLOATING_POINTWISE or name in _LAYERS:
        return first & FLOATING_DTYPES
    if name in _PRODUCTS or name in ("matmul", "linear"):
        # `cat` skipped empty tensors without a look at their dtype, but refused to mix others.
        return ANY_DTYPE.intersection(*(facts.dtypes for facts in tensors))
    if name == "pow" and (release >= Release.V1_3 or len(tensors) < len(call.operands)):
        return first if first <= FLOATING_DTYPES else ANY_DTYPE
    if name in _POINTWISE or name in _SAME_DTYPE:
        return first
    if name == "where" and len(tensors) == 3:
        return tensors[1].dtypes & tensors[2].dtypes
    if name in _SUMS:
        return frozenset(dtype if dtype in FLOATING_DTYPES else DType.int64 for dtype in first)
    if name in _INDICES:
        return _INT64
    if name == "NumToTensor" and (number := call.operands[0]):
        known = {Kind.INT: _INT64, Kind.FLOAT: frozenset({DType.float64})}
        return known.get(number.type.kind, ANY_DTYPE)
    return FLOATING_DTYPES if name in ("zeros", "ones", "rand", "randn", "eye") else ANY_DTYPE


def _arithmetic_dtypes(call: Call, tensors: list[Facts], release: Release) -> frozenset[DType]:
    if release >= Release.V1_3:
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


def _rank(call: Call, name: str, tensors: list[Facts]) -> tuple[int | None, bool]:
    """The rank, if it is known, and whether it is sure to be above 0."""
    first = tensors[0] if tensors else Facts()
    if name in _FIXED_RANKS:
        return _FIXED_RANKS[name], False
    if name in ("view", "reshape", "expand", "zeros", "ones", "empty", "full", "rand", "randn"):
        return _length(call.get("size") or call.get("shape")), False
    if name in _POINTWISE or name in _FLOATING_POINTWISE or name in _COPYING_CASTS:
        # These raised for a 0-dim tensor.
        return first.rank, first.has_dims or name in ("slice", "narrow", "chunk", "split")
    if name in _ARITHMETIC or name in _COMPARISONS or name in ("pow", "where", "masked_fill"):
        ranks = [facts.rank for facts in tensors if facts.rank is not None]
        known = len(ranks) == len(tensors)
        return max(ranks, default=0) if known else None, any(x.has_dims for x in tensors)
    if name in _CONVOLUTIONS:
        return call["weight"].type.facts.rank, True
    if name in _REDUCTIONS and len(tensors) == 1 and call.get("dim") is None:
        return 0, False
    if name in _REDUCTIONS and build.literal(call.get("keepdim")) is True:
        return first.rank, first.has_dims
    if name in ("select", "unbind") and first.rank:
        return first.rank - 1, False
    if name in _REDUCTIONS and first.rank and (dim := call.get("dim")):
        dims = 1 if dim.type == types.INT else _length(dim)
        return (max(first.rank - dims, 0) if dims else None), False
    if name == "unsqueeze":
        return None if first.rank is None else first.rank + 1, True
    if name == "flatten":
        return None, first.has_dims
    if name in ("matmul", "linear"):
        return None, any((facts.rank or 0) > 1 for facts in tensors)
    keeps_rank = name == "cat" or (name in _LAYERS and any(word in name for word in _KEEP_RANK))
    has_dims = name in _LAYERS or name in _PRODUCTS or name == "embedding"
    return first.rank if keeps_rank and first.rank != 1 else None, has_dims


def _with_strides(facts: Facts, call: Call, name: str, tensors: list[Facts]) -> Facts:
    first = tensors[0] if tensors else Facts()
    was_contiguous, same = True, all(x.same_strides for x in tensors)
    unpermuted = all(x.unpermuted for x in tensors)
    by_matrix = name == "matmul" and tensors[1].rank in (1, 2)
    if name in _ALWAYS_CONTIGUOUS or by_matrix or not tensors:
        is_plain = build.literal(call.get("memory_format")) in (None, 0)
        was_contiguous, unpermuted, same = is_plain, is_plain, True
    elif name in _PERMUTING:
        was_contiguous, unpermuted = False, False
    elif name in _KEPT_STRIDES:
        was_contiguous = all(x.was_contiguous for x in tensors)
    elif name in _COPYING_CASTS:
        # It was contiguous if it copied, which the dtypes alone can prove.
        was_contiguous = first.was_contiguous or first.dtypes.isdisjoint(facts.dtypes)
        unpermuted = same = first.unpermuted
    elif may_alias(call.schema.name):
        was_contiguous = first.was_contiguous and (name in _RESHAPING or "dropout" in name)
        unpermuted, same = first.unpermuted, first.same_strides
    else:
        same = unpermuted
    if facts.rank is not None and facts.rank <= 1:
        unpermuted = same = True
    return replace(facts, was_contiguous=was_contiguous, unpermuted=unpermuted, same_strides=same)
