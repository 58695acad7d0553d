"""Why an operator may not be called. Any that has no record is refused."""

from __future__ import annotations

import re
from functools import lru_cache

from modelconv.script.operators.records import record_lines
from modelconv.script.operators.schemas import is_old_name

_INTERPRETER = (
    "AddStatValue|Autograd.*|BailOut|BailoutTemplate|BroadcastSizes|ChunkSizes|Constant"
    "|ConstantChunk|CreateObject|DictConstruct|DifferentiableGraph|Drop|FusedConcat|FusionGroup"
    "|[GS]etAttr|Guard|ListConstruct|ListUnpack|Load|MMBatchSide|MMTreeReduce|NoneGenerator"
    "|Store|SumToSize|TimePoint|Tuple.*|Undefined|Uninitialized|fork|isinstance|profile"
    "|unchecked_cast"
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
    r"_index_put_impl_|_sparse_coo_tensor_(unsafe|with_dims_and_tensors)|_coalesced_"
    r"|_empty_\w+_quantized|_empty_affine_quantized|copy_sparse_to_sparse_|sparse_resize_\w*"
)

# A reason, and a pattern for the whole names that it applies to. The first match counts.
REFUSED = (
    ("it reaches files", r"aten::(save|from_file)"),
    ("it calls Python", r"prim::(Ignored)?PythonOp"),
    (
        "it computes gradients",
        r"\w+::(\w+_)?backward(_\w+)?|(aten|prim)::grad|aten::(_\w+_grad|_grad_sum_to_size)",
    ),
    ("it is a Caffe2 operator", r"(_caffe2|_c10_experimental|c10)::\w+|aten::RoiPooling2d_forward"),
    (
        "it is internal to the interpreter",
        rf"prim::({_INTERPRETER})|(_aten|_prim|_test|onnx|profiler)::\w+"
        r"|aten::(_test_\w+|_debug_\w+|_size_if_not_equal|_ncf_\w+|sizes|strides)",
    ),
    ("it is an internal step of a public operator", rf"aten::({_INTERNALS})"),
    ("it writes to memory without checks", rf"aten::({_UNCHECKED})"),
    (
        "it holds weights packed for one CPU, behind raw pointers",
        r"aten::(fbgemm_\w+|quantized_(gru|lstm|rnn)\w*)"
        r"|quantized::(fbgemm_|qnnpack_|linear|conv|fake_quantize)\w*",
    ),
    (
        "it belongs to one vendor's library",
        r"aten::(\w*mkldnn\w*|miopen_\w+|_cufft_\w+|_(use_)?cudnn_(ctc_loss|init_dropout_state))",
    ),
    ("named tensors are not handled", r"aten::align_(as|tensors)"),
    ("it was an unfinished operator on complex numbers", r"aten::(angle|imag)"),
    ("its results depend on the C++ library", r"aten::hash"),
)


@lru_cache(maxsize=4096)
def refusal(name: str) -> str | None:
    """Why code may not call this operator, or None if it may."""
    for reason, pattern in REFUSED:
        if re.fullmatch(pattern, name):
            return reason
    if not is_old_name(name):
        return "PyTorch 1.0 to 1.4 had no such operator"
    return None if name in record_lines() else "modelconv does not know what it does"
