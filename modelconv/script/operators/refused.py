"""Why an operator may not be called. Any that has no record is refused."""

from __future__ import annotations

import re
from functools import lru_cache

from modelconv.releases import Releases
from modelconv.script.operators.records import record_lines
from modelconv.script.operators.schemas import NAMESPACES, OLD, is_saved_name

_INTERPRETER = (
    "AddStatValue|Autograd.*|BailOut|BailoutTemplate|BroadcastSizes|ChunkSizes|Constant"
    "|ConstantChunk|CreateObject|DictConstruct|DifferentiableGraph|Drop|FusedConcat|FusionGroup"
    "|[GS]etAttr|Guard|ListConstruct|ListUnpack|Load|MMBatchSide|MMTreeReduce|NoneGenerator"
    "|Store|SumToSize|TimePoint|Tuple.*|Undefined|Uninitialized|fork|isinstance|profile"
    "|unchecked_cast"
)
_COMPILERS = (
    r"_aten|_prim|_test|_TorchScriptTesting|_native(_aot)?|coor|debug_mode_ops|export|flex_gemm"
    r"|inductor|(debug|inductor_|nv|rng)?prims|onnx|static_runtime|tensorexpr"
)
_INTERNALS = (
    r"_\w+_helper|_assert_int_or_pair|_baddbmm_mkl_|_copy_from|_ctc_loss|_dequantize_linear"
    r"|_embedding_bag|_fft_with_size|_fused_dropout|_masked_scale|_(th_)?multinomial_alias_\w+"
    r"|_nnpack_spatial_convolution|_s_copy_from|s_copy_|_sobol_engine_\w+|_th_copy_ignoring_\w+"
    r"|_sparse_(add|dense_add|div_\w+|mul\w*)|native_resize_as_|_weight_norm_cuda_interface"
    r"|_th_(arange|range|linspace|logspace)"
    r"|convolution_overrideable|(thnn|slow)_conv\w+_forward|_thnn_conv\w+_forward"
    r"|_?(thnn_)?rrelu_with_noise_?|batch_norm_(elemt|gather_stats\w*|stats)"
)
_UNCHECKED = (
    r"_index_put_impl_|_sparse_coo_tensor_(unsafe|with_dims_and_tensors)"
    r"|_empty_\w+_quantized|_empty_affine_quantized|copy_sparse_to_sparse_|sparse_resize\w*"
    r"|copy_sparse_to_sparse|resize_as_sparse_?"
    r"|set|set_data|shallow_copy_data_|set_quantizer_|empty_quantized|slice_inverse"
)

# The libraries that register a namespace of another name.
_LIBRARIES = {
    "deepmd": "deepmd-kit",
    "image": "torchvision.io",
    "metatensor": "metatensor-torch",
    "metatomic": "metatomic-torch",
    "pyg": "pyg-lib",
    "tensorrt": "torch-tensorrt",
    "torch_ipex": "intel-extension-for-pytorch",
    "video_reader": "torchvision.io",
}

_GRADIENTS = "it computes gradients"
_INTERNAL_STEP = "it is an internal step of a public operator"
_OF_INTERPRETER = "it is internal to the interpreter"

# A reason, and a pattern for the whole names that it applies to. The first match counts.
REFUSED = (
    ("it reaches files", r"aten::(save|from_file)"),
    ("it calls Python", r"prim::(Ignored)?PythonOp"),
    (
        "it reaches other processes",
        r"(_?c10d\w*|_dtensor|fsdp|symm_mem)::\w+|prim::rpc_\w+"
        r"|aten::(confirmed_by_owner|get_gradients|is_owner|local_value|owner(_name)?|to_here)",
    ),
    (
        _GRADIENTS,
        r"\w+::(\w+_backward|(\w+_)?backward_\w+|\w+_jvp)|aten::_(\w+_grad|grad_sum_to_size)",
    ),
    (
        "it is a Caffe2 operator",
        r"(__?caffe2|_c10_experimental|c10)::\w+|aten::RoiPooling2d_forward",
    ),
    (
        _OF_INTERPRETER,
        rf"prim::({_INTERPRETER})|({_COMPILERS})::\w+|profiler::(?!_record_function_)\w+"
        r"|aten::(_test_\w+|_debug_\w+|_size_if_not_equal|_ncf_\w+|sizes|strides)",
    ),
    (_INTERNAL_STEP, rf"aten::({_INTERNALS})"),
    ("it writes to memory without checks", rf"aten::({_UNCHECKED})"),
    (
        "it works on weights that are packed in a form that modelconv does not read",
        r"aten::fbgemm_(is_cpu_supported|linear_quantize_weight)"
        r"|quantized::(fake_quantize|int4mm|make_quantized|dynamic_)\w*"
        r"|quantized::(conv\w+_(dynamic|stride|padding|dilation|groups|transpose|sizes))"
        r"|quantized::(\w+_legacy|\w+_unpacked_weight|conv2d_cudnn|linear_with_input\w+)"
        r"|quantized::(embedding\w+(offsets|min_max|bit_\w*pack))"
        r"|(prepacked|_quantized|quantization|sparse|_xnnpack)::\w+",
    ),
    (
        "it belongs to one vendor's library",
        r"aten::(\w*mkldnn\w*|miopen_\w+|_cufft_\w+|_(use_)?cudnn_(ctc_loss|init_dropout_state))"
        r"|aten::(record_stream|conv_depthwise3d)|(cuda|mkl\w*|onednn)::\w+",
    ),
    ("named tensors are not handled", r"aten::(align_(as|tensors|to)|refine_names|rename_?)"),
    ("its results depend on the C++ library", r"aten::hash"),
    ("PyTorch 2.13 has no such operator", r"aten::(empty_meta|linalg_matrix_sqrth|linalg_polar)"),
    ("its results depend on addresses in memory", r"prim::id"),
)
# The same, for files of 1.0 to 1.4 alone.
REFUSED_WHEN_OLD = (
    (_GRADIENTS, r"aten::(backward|grad)|prim::grad"),
    (_OF_INTERPRETER, r"profiler::\w+"),
    ("it was an unfinished operator on complex numbers", r"aten::(angle|imag)"),
)
# The same, for the private names of later releases that have no record.
REFUSED_WHEN_PRIVATE = (
    (_INTERNAL_STEP, r"(aten|torchvision)::_\w+"),
    (_OF_INTERPRETER, r"prim::\w+"),
)
UNKNOWN = "modelconv does not know what it does"


def _reason(name: str, table: tuple[tuple[str, str], ...]) -> str | None:
    return next((reason for reason, pattern in table if re.fullmatch(pattern, name)), None)


@lru_cache(maxsize=4096)
def refusal(name: str, releases: Releases = OLD) -> str | None:
    """Why a file of one of these releases may not call this operator, or None if it may."""
    if not is_torchs(namespace := name.partition("::")[0]):
        library = _LIBRARIES.get(namespace, namespace[:40])
        return (
            f"this operator is compiled into another library: look for {library!a}. If you trust"
            f" it, give --import MODULE --allow-operators {namespace[:40]} (allow_operators=)"
        )
    if reason := _reason(name, REFUSED + REFUSED_WHEN_OLD * (releases.last in OLD)):
        return reason
    if not is_saved_name(name, releases):
        return f"PyTorch {OLD if releases.last in OLD else releases} had no such operator"
    return None if name in record_lines() else _reason(name, REFUSED_WHEN_PRIVATE) or UNKNOWN


def is_torchs(namespace: str) -> bool:
    """Whether it is one of torch's own, which no consent admits."""
    return namespace in NAMESPACES or _reason(f"{namespace}::any", REFUSED) is not None
