"""A model's weights as one flat mapping, shaped by the user's options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias

from modelconv import script
from modelconv.api.arguments import as_renames
from modelconv.api.devices import KEEP, on_device
from modelconv.errors import DamagedError, OptionError, UnsupportedError
from modelconv.model import Model, Module, Storage, Tensor, tensors_in
from modelconv.script.quantization.forms import dequantized
from modelconv.text import counted, printable, some_of

Renames: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]


@dataclass
class Weights:
    state: dict[str, Tensor] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The notes on tensors that are no part of `state`.
    left_out: list[str] = field(default_factory=list)
    # Key -> the damage that keeps it out of `state`.
    lost: dict[str, str] = field(default_factory=dict)


def collect_weights(
    model: Model,
    device: str,
    *,
    constants: bool = False,
    dequantize: bool = False,
    rename: Renames = (),
    salvage: bool = False,
) -> Weights:
    weights = Weights()
    if any(_may_build_weights(module) for _, module in model.root.walk()):
        model = _restore(model, device, salvage, weights)
    model, moves = on_device(model, device)
    weights.changes += moves
    if dequantize:
        model, changes = dequantized(model)
        weights.changes += changes
    entries = [*model.root.state(), *_constants(model, constants, weights)]
    _note_what_stays_behind(model, weights)
    weights.state = _renamed(entries, rename, weights)
    if salvage:
        _drop_damaged(weights)
    return weights


def check_not_emptied(model: Model, weights: Weights) -> None:
    """Refuse an output without tensors, if that is because they have lost their owners."""
    if weights.state or not model.shows_a_slip:
        return
    values = [x.value for _, module in model.root.walk() for x in module.attributes.values()]
    if model.constants or any(tensors_in(values)):
        numbered = " --constants writes the tensors by number." if model.constants else ""
        cause = f"the output would hold none of its tensors: {'; '.join(model.warnings)}"
        raise DamagedError(cause, f"Mend the archive.{numbered}")


def _may_build_weights(module: Module) -> bool:
    saved = module.saved_state
    return bool(saved and (saved.parameters or saved.buffers or any(module.state())))


def _restore(model: Model, device: str, salvage: bool, weights: Weights) -> Model:
    """Build the members that only a `__setstate__` knows. This imports torch."""
    from modelconv.runtime.build import restore

    try:
        restored = restore(model if device == KEEP else on_device(model, "cpu")[0])
    except DamagedError as error:
        if not salvage:
            raise
        for path, module in model.root.walk():
            if module.saved_state:
                weights.lost[".".join((*path, "*"))] = f"__setstate__ cannot run: {error.cause}"
        return model
    weights.notes.append("the model's checked __setstate__ was run to build its weights")
    return restored


def _constants(model: Model, wanted: bool, weights: Weights) -> list[tuple[str, Tensor]]:
    if model.thawed:
        weights.notes.append(
            "freezing has dropped the model's modules, so the keys are those of the layers that"
            " --to python gives it"
        )
    constants = script.trace_constants(model)
    if constants and not wanted:
        weights.left_out.append(
            f"the code holds {counted(len(constants), 'trace constant')} outside the state_dict; "
            "--constants writes those too"
        )
    if model.shows_a_slip and not any(model.root.state()):
        constants = dict(model.constants)  # the weights are among them, without their names
    numbered = sorted(constants.items()) if wanted else []
    return [(f"CONSTANTS.c{number}", tensor) for number, tensor in numbered]


def _note_what_stays_behind(model: Model, weights: Weights) -> None:
    view = attrgetter("storage", "dtype", "shape", "strides", "offset")
    kept = {view(tensor) for _, tensor in model.root.state()}
    holders = [
        ".".join((*path, name))
        for path, module in model.root.walk()
        for name, attribute in module.attributes.items()
        if not kept.issuperset(map(view, tensors_in(attribute.value)))
    ]
    if holders:
        weights.left_out.append(
            f"tensors inside attributes are no part of a state_dict: {some_of(holders)}"
        )
    if model.extra_files:
        weights.notes.append(f"extra files are left out: {some_of(list(model.extra_files))}")


def _renamed(
    entries: list[tuple[str, Tensor]], rename: Renames, weights: Weights
) -> dict[str, Tensor]:
    keys = [key for key, _ in entries]
    for old, new in as_renames(rename):
        if not old:
            raise OptionError("--rename needs some text to replace")
        rule = f"'{printable(old)}' to '{printable(new)}'"
        if count := sum(old in key for key in keys):
            weights.changes.append(f"renamed {rule} in {counted(count, 'key')}")
        else:
            weights.warnings.append(f"renaming {rule} matches no key")
        keys = [key.replace(old, new) for key in keys]

    origins: dict[str, str] = {}
    for key, (origin, _) in zip(keys, entries, strict=True):
        if origins.get(key) == origin:
            raise UnsupportedError(f"two tensors have the key '{printable(key)}'")
        if key in origins:
            pair = f"'{printable(origins[key])}' and '{printable(origin)}'"
            cause = f"renaming makes {pair} collide as '{printable(key)}'"
            raise OptionError(cause, "Give --rename a longer text to match.")
        origins[key] = origin
    return {key: tensor for key, (_, tensor) in zip(keys, entries, strict=True)}


def _drop_damaged(weights: Weights) -> None:
    """Read every storage once before anything is written, to know which keys remain."""
    damage: dict[Storage, str] = {}
    needs = {key: [x.storage for x in (t, *t.companions)] for key, t in weights.state.items()}
    for storage in dict.fromkeys(storage for needed in needs.values() for storage in needed):
        try:
            for _ in storage.chunks():
                pass
        except DamagedError as error:
            damage[storage] = error.cause
    for key, needed in needs.items():
        if causes := [damage[storage] for storage in needed if storage in damage]:
            weights.lost[key] = causes[0]
            del weights.state[key]
    if weights.lost and not weights.state:
        first = next(iter(weights.lost.values()))
        raise DamagedError(f"no tensor is intact: {first}", "Look for another copy of the file.")
