"""What no rewrite can keep, and so is told to the user."""

from __future__ import annotations

from modelconv.model import FLOATING_DTYPES
from modelconv.script.ir.tree import Call
from modelconv.script.ir.walk import calls, children
from modelconv.script.operators import build
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import is_tensor, may_be, number_of, possible_items
from modelconv.script.rules.rule import Test, always, rule

# What each caution tells the user, by its name.
TEXTS: dict[str, str] = {}


def _caution(name: str, operators: str, releases: str, text: str, applies: Test = always) -> None:
    """Register a rule that only warns."""

    def warn(call: Call, site: Site) -> None:
        if applies(call, site):
            site.warn(f"{call.schema.name}: {text}")

    warn.__name__, TEXTS[name] = name, text
    rule("", operators, releases, takes_out=True, restates=True)(warn)


def _gives_indices(call: Call, site: Site) -> bool:
    return is_tensor(call) if "arg" in call.schema.name else _reads_later_results(call, site)


def _reads_later_results(call: Call, site: Site) -> bool:
    return any(site.is_used(call, index) for index in range(1, len(call.type.args)))


def _gives_vectors(call: Call, site: Site) -> bool:
    wanted = call.get("compute_uv") or call.get("eigenvectors")
    places = (0, 2) if call.short_name.endswith("svd") else (1,)
    return (not wanted or may_be(wanted, True)) and any(site.is_used(call, x) for x in places)


def _is_unsorted(call: Call, site: Site) -> bool:
    return may_be(call["sorted"], False)


def _drops_out(call: Call, site: Site) -> bool:
    rate = call.get("p") or call["dropout"]
    return build.literal(call["train"]) is True and bool(number_of(rate))


def _updates_statistics(call: Call, site: Site) -> bool:
    return _is_training(call, site) and not build.is_none(call["running_mean"])


def _is_training(call: Call, site: Site) -> bool:
    return build.literal(call["training"]) is True


def _may_be_odd(call: Call, site: Site) -> bool:
    zero_point = number_of(call["zero_point"])
    return zero_point is None or zero_point % 2 == 1


def _is_on_integers(call: Call, site: Site) -> bool:
    first = children(call)[0]
    return is_tensor(first) and FLOATING_DTYPES.isdisjoint(first.type.facts.dtypes)


def _may_keep_or_double(call: Call, site: Site) -> bool:
    """Whether a literal fraction can round an axis of two or more to once or twice its size."""
    given = map(call.get, ("scale_factors", "scales", "scales_d", "scales_h", "scales_w"))
    factors = (number_of(x) or 0 for each in given for x in possible_items(each, site) or (each,))
    return any(1 < factor < 1.5 or 2 < factor < 2.5 for factor in factors)


_TRAINING = (
    "the model was traced in training mode, so {}."
    " .eval() stops that only in the layers that --to python recovers"
)
_TIES = "the indices of equal values, and of NaN, may differ from the old ones"
_UNSORTED = "with sorted=False the order was accidental, and is another today"
_DROPOUTS = "dropout feature_dropout alpha_dropout feature_alpha_dropout"

_caution(
    "baked_dropout",
    " ".join(f"{name} {name}_" for name in _DROPOUTS.split()) + " lstm gru rnn_tanh rnn_relu",
    "1.0-",
    _TRAINING.format("dropout is baked in"),
    _drops_out,
)
_caution(
    "baked_batch_statistics",
    "batch_norm",
    "1.0-",
    _TRAINING.format("it uses and updates the statistics of each batch"),
    _updates_statistics,
)
_caution(
    "baked_slopes", "rrelu rrelu_", "1.0-", _TRAINING.format("its slopes are random"), _is_training
)
_caution("order_of_ties", "sort argsort median mode kthvalue", "1.0-1.6", _TIES, _gives_indices)
_caution("order_of_middle_ties", "median mode", "1.7-1.8", _TIES, _gives_indices)
_caution("order_of_top_ties", "topk", "1.0-1.1", _TIES, _gives_indices)
_caution("unsorted_order", "_unique _unique2 topk", "1.0-1.4", _UNSORTED, _is_unsorted)
_caution(
    "unsorted_unique",
    "_unique _unique2",
    "1.5-2.2",
    _UNSORTED,
    lambda call, _: build.literal(call["sorted"]) is False,
)
_caution(
    "order_of_keys",
    "keys",
    "1.1",
    "the order of a dict's keys was accidental, and is now that of insertion",
)
_caution(
    "signs_of_vectors",
    "svd symeig eig linalg_svd linalg_eig linalg_eigh",
    "1.0-1.13",
    "each singular vector or eigenvector may have the other sign",
    _gives_vectors,
)
_caution(
    "fake_quantize_halves",
    "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine",
    "1.0-1.5",
    "with an odd zero point, a value half-way between two steps now rounds the other way",
    _may_be_odd,
)
_caution(
    "quantized_rounding",
    "quantize_linear quantize_linear_per_channel quantize_per_tensor quantize_per_channel",
    "1.0-1.5",
    "a half-way value, here or in a later quantized operator, may round to the next step",
)
_caution(
    "unsigned_qint8",
    "quantize_linear",
    "1.0-1.1",
    "its result was called qint8 but unsigned, and is now quint8",
)
_caution(
    "integer_formula",
    "trapz margin_ranking_loss",
    "1.0-1.2",
    "it truncated on integer tensors, and now gives floats",
    _is_on_integers,
)
_caution(
    "backward_buffers",
    "native_batch_norm log_sigmoid_forward",
    "1.0-1.4",
    "the results that served its backward pass have changed",
    _reads_later_results,
)
_caution(
    "random_stream",
    "manual_seed",
    "1.0-1.4",
    "a seed does not give the random numbers that it gave",
)
_SHORT_AXIS = (
    "on an axis so short that the fractional factor leaves it at its size, or at twice that,"
    " other elements are now picked"
)
_caution(
    "short_nearest_axis",
    "upsample_nearest1d upsample_nearest3d",
    "1.5-1.8",
    _SHORT_AXIS,
    _may_keep_or_double,
)
_caution("short_nearest_plane", "upsample_nearest2d", "1.9-1.13", _SHORT_AXIS, _may_keep_or_double)


def _is_unseeded(call: Call, site: Site) -> bool:
    seeded = (x.get("self") for x in calls(site.function.body) if x.short_name == "manual_seed")
    return set(site.targets).isdisjoint(seeded)


_caution(
    "unseeded_generator",
    "Generator",
    "1.0-",
    "a generator without manual_seed now starts afresh in each call, where it ran on",
    _is_unseeded,
)
