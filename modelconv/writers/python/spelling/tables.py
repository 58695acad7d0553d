"""The public names of the operators on tensors. Any other is written `torch.ops.aten.NAME`."""

from __future__ import annotations

from modelconv.writers.python.identifiers import words

# These take the schema's arguments under the schema's names. `NAME_` follows `NAME`.
METHODS = words("""
    abs add addbmm addcdiv addcmul addmm addmv addr all amax amin angle any argmax argmin argsort
    as_strided baddbmm bernoulli bitwise_not bitwise_xor cauchy_ ceil chunk clamp clamp_max
    clamp_min clone coalesce conj contiguous copy_ cpu cuda cumprod cumsum dense_dim dequantize
    detach diagonal dim div eq expand expand_as exponential_ fill_ fill_diagonal_ flatten flip floor
    fmod frac gather ge geometric_ get_device gt index_add index_copy index_fill index_select
    int_repr is_coalesced is_complex is_contiguous is_floating_point is_nonzero is_same_size
    is_set_to is_signed item kthvalue le log_normal_ logical_not logical_xor logsumexp lt
    masked_fill masked_scatter masked_select max mean median min mode mul narrow narrow_copy ne neg
    new_empty new_full new_ones new_zeros nonzero normal_ numel permute pow prod put_ q_scale
    q_zero_point reciprocal remainder renorm repeat repeat_interleave reshape reshape_as resize_
    resize_as_ roll round scatter scatter_add select sign size sort sparse_dim split_with_sizes
    squeeze std storage_offset stride sub sum sum_to_size t take to_dense topk transpose tril triu
    trunc type_as unbind unfold unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze var view
    view_as zero_
""")
TORCH = words("""
    acos allclose arange as_tensor asin atan atan2 bartlett_window bincount blackman_window bmm cat
    cholesky_inverse cholesky_solve combinations convolution cos cosh cross det diag diag_embed
    diagflat digamma dist dot embedding_bag embedding_renorm_ empty empty_like empty_strided equal
    erf erfc erfinv exp expm1 eye fake_quantize_per_channel_affine fake_quantize_per_tensor_affine
    feature_dropout feature_dropout_ frobenius_norm full full_like geqrf ger gru gru_cell
    hamming_window hann_window histc inverse isclose isfinite isinf isnan lerp lgamma linspace log
    log10 log1p log2 logdet logspace lstm lstm_cell lu_solve matmul matrix_power maximum minimum mm
    multinomial mv mvlgamma nan_to_num norm_except_dim nuclear_norm ones ones_like orgqr ormqr
    pinverse poisson poisson_nll_loss polygamma promote_types quantize_per_channel
    quantize_per_tensor rand rand_like randint randint_like randn randn_like randperm range
    result_type rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell rot90 rsqrt rsub scalar_tensor sigmoid
    sin sinh slogdet sqrt stack std_mean svd tan tanh tensor trace trapz triangular_solve
    tril_indices triu_indices var_mean view_as_complex view_as_real where zeros zeros_like
""")
FUNCTIONAL = words("""
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d
    bilinear conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    cosine_similarity gelu glu hardshrink linear max_pool1d max_pool2d max_pool3d one_hot
    pairwise_distance pdist pixel_shuffle prelu softplus softshrink
""")
# `linalg_NAME` is `torch.linalg.NAME`, and so on.
NAMESPACED = words("""
    fft_fft fft_fftn fft_ifft fft_ifftn fft_irfft fft_irfftn fft_rfft fft_rfftn linalg_cholesky
    linalg_cross linalg_det linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_inv
    linalg_lstsq linalg_lu_factor linalg_lu_factor_ex linalg_lu_solve linalg_matrix_rank
    linalg_multi_dot linalg_qr linalg_solve linalg_svd linalg_svdvals linalg_vector_norm
""")
# Overloads that Python reaches in another way than their names suggest.
NOT_PUBLIC = words("""
    addmm.dtype baddbmm.dtype bernoulli.Tensor bernoulli.p bernoulli_.Tensor bernoulli_.float
    is_contiguous.memory_format repeat_interleave.Tensor stft.center
""")
FUNCTION_OVERLOADS = words("max.other min.other pow.Scalar")

# A list of sizes that is written as separate arguments.
SPREAD = words("empty expand ones permute rand randn repeat reshape view zeros")
# Nobody writes `dim=` for these.
BARE_DIM = words("""
    gather index_add index_copy index_fill index_select narrow narrow_copy scatter scatter_add
    select size squeeze stride unsqueeze
""")

INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "pow": "**",
    "remainder": "%",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "matmul": "@",
    "__and__": "&",
    "__or__": "|",
    "__xor__": "^",
    "__lshift__": "<<",
    "__rshift__": ">>",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
PREFIX = {"neg": "-", "bitwise_not": "~"}
AUGMENTED = {"add_": "+=", "sub_": "-=", "mul_": "*=", "div_": "/="}
PROPERTIES = {
    f"prim::{name}": name
    for name in words(
        "data device dtype grad is_cuda is_mkldnn is_quantized is_sparse layout requires_grad"
    )
}
CASTS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "bool": "bool",
    "int64": "long",
    "int32": "int",
}

OLD_CASTS = {f"_cast_{n}": n.lower() for n in words("Byte Char Double Float Half Int Long Short")}

# The strings that stand for an argument's codes.
CHOICES = {
    "reduction": ("none", "mean", "sum"),
    "interpolation_mode": ("bilinear", "nearest", "bicubic"),
    "padding_mode": ("zeros", "border", "reflection"),
}

_POOL = "self kernel_size stride= padding= dilation= ceil_mode= return_indices:True"
_WINDOWS = "kernel_size dilation=dilation|1 padding=padding|0 stride=stride|1"
_STATISTICS = "momentum=momentum|0.1 eps=eps|1e-05 -cudnn_enabled"
_TO = "non_blocking= copy= memory_format="

# Those whose public form takes other arguments: the callee, and then its arguments.
#   a, a?     by position; the second is left out at its default
#   *a        the items of a list
#   k=a, k=   by name, left out at the schema's default; `k=a|1` leaves it out at 1
#   k:1       a fixed argument
#   -a        an argument that makes no difference
# A call that gives an argument which its template lacks is not written this way.
TEMPLATES = {
    "_convolution": "torch.convolution input weight bias stride padding dilation transposed"
    " output_padding groups -benchmark -deterministic -cudnn_enabled",
    "affine_grid_generator": "F.affine_grid theta size align_corners=",
    "batch_norm": "F.batch_norm input running_mean running_var weight bias"
    f" training=training|False {_STATISTICS}",
    "binary_cross_entropy_with_logits": "F.binary_cross_entropy_with_logits self target weight="
    " reduction= pos_weight=",
    "broadcast_tensors": "torch.broadcast_tensors *tensors",
    "cartesian_prod": "torch.cartesian_prod *tensors",
    "cdist": "torch.cdist x1 x2 p=",
    "chain_matmul": "torch.chain_matmul *matrices",
    "col2im": f"F.fold self output_size {_WINDOWS}",
    "constant_pad_nd": "F.pad self pad value=",
    "cosine_embedding_loss": "F.cosine_embedding_loss input1 input2 target margin= reduction=",
    "ctc_loss": "F.ctc_loss log_probs targets input_lengths target_lengths blank= reduction="
    " zero_infinity=",
    "einsum": "torch.einsum equation *tensors",
    "embedding": "F.embedding indices weight padding_idx= scale_grad_by_freq= sparse=",
    "grid_sampler": "F.grid_sample input grid mode=interpolation_mode|0"
    " padding_mode=padding_mode|0 align_corners=",
    "group_norm": "F.group_norm input num_groups weight? bias? eps= -cudnn_enabled",
    "hinge_embedding_loss": "F.hinge_embedding_loss self target margin= reduction=",
    "im2col": f"F.unfold self {_WINDOWS}",
    "index_put": ".index_put self indices values accumulate=",
    "index_put_": ".index_put_ self indices values accumulate=",
    "instance_norm": "F.instance_norm input running_mean=running_mean|None"
    " running_var=running_var|None weight=weight|None bias=bias|None"
    f" use_input_stats=use_input_stats|True {_STATISTICS}",
    "layer_norm": "F.layer_norm input normalized_shape weight? bias? eps= -cudnn_enable",
    "log_sigmoid": "F.logsigmoid self",
    "log_softmax": "F.log_softmax self dim= dtype=",
    "margin_ranking_loss": "F.margin_ranking_loss input1 input2 target margin= reduction=",
    "meshgrid": "torch.meshgrid *tensors indexing:'ij'",
    "multi_margin_loss": "F.multi_margin_loss self target p= margin= weight= reduction=",
    "norm": "torch.norm self p=",
    "norm.ScalarOpt_dim": "torch.norm self p= dim= keepdim=",
    "random_": ".random_ self",
    "random_.from": ".random_ self from to",
    "random_.to": ".random_ self to",
    "softmax": "F.softmax self dim= dtype=",
    "split.Tensor": ".split self split_size dim=",
    "split_with_sizes": ".split self split_sizes dim=",
    "stft": "torch.stft self n_fft hop_length= win_length= window= center:False normalized="
    " onesided= return_complex=",
    "to.device": f".to self device dtype {_TO}",
    "to.dtype": f".to self dtype {_TO}",
    "to.dtype_layout": f".to self device= dtype= {_TO}",
    "to.other": f".to self other {_TO}",
    "to.prim_Device": ".to self device dtype= non_blocking= copy=",
    "to.prim_dtype": ".to self dtype= non_blocking= copy=",
    "triplet_margin_loss": "F.triplet_margin_loss anchor positive negative margin= p= eps= swap="
    " reduction=",
    "uniform_": ".uniform_ self from to",
    "upsample_bicubic2d": "F.interpolate self size=output_size mode:'bicubic'"
    " align_corners=align_corners|False",
    **{
        f"upsample_{mode}{dims}d": f"F.interpolate self size=output_size mode:'{mode}'"
        " align_corners=align_corners|False"
        for mode, dims in (("linear", 1), ("bilinear", 2), ("trilinear", 3))
    },
    **{
        name: f"F.{name} self target reduction="
        for name in words("l1_loss mse_loss multilabel_margin_loss smooth_l1_loss soft_margin_loss")
    },
    **dict.fromkeys(
        ("nll_loss", "nll_loss2d"), "F.nll_loss self target weight= ignore_index= reduction="
    ),
}
for _dims in (1, 2, 3):
    TEMPLATES |= {
        f"adaptive_max_pool{_dims}d": f"F.adaptive_max_pool{_dims}d self output_size"
        " return_indices:True",
        f"max_pool{_dims}d_with_indices": f"F.max_pool{_dims}d {_POOL}",
        f"reflection_pad{_dims}d": "F.pad self padding mode:'reflect'",
        f"replication_pad{_dims}d": "F.pad self padding mode:'replicate'",
        f"upsample_nearest{_dims}d": "F.interpolate self size=output_size",
    }
for _name, _arguments in {
    "alpha_dropout": "input p training=train",
    "celu": "self alpha=",
    "dropout": "input p training=train",
    "elu": "self alpha=",
    "feature_alpha_dropout": "input p training=train",
    "hardtanh": "self min_val max_val",
    "leaky_relu": "self negative_slope?",
    "relu": "self",
    "rrelu": "self lower= upper= training=",
    "selu": "self",
    "threshold": "self threshold value",
}.items():
    TEMPLATES[_name] = f"F.{_name} {_arguments}"
    TEMPLATES[f"{_name}_"] = f"F.{_name} {_arguments} inplace:True"
