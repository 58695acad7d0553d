"""Gives packed weights to the layers that own them, under the names of the float layers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from modelconv.errors import UnsupportedError
from modelconv.model import Attribute, Handle, Module, Tensor, Value, parts
from modelconv.script.frontend.archive import Archive
from modelconv.script.quantization.unpack.setstate import members_built
from modelconv.tensors.prepacked import Packed, is_packed
from modelconv.text import printable

Path = tuple[str, ...]
# The members under which torch's own layers keep their packed weights.
PACKED, CELLS = "_packed_params", "_all_weight_values"
EARLY_CELLS = "all_weights"
_OWN_MEMBER = re.compile(rf"{PACKED}|{CELLS}|{EARLY_CELLS}|_packed_weight(_ih|_hh)?")
_NATIVE = "torch.classes.quantized."
_PACKING_MEMBERS = (PACKED, CELLS, "_packed_weight", "param")


def restored(module: Module, archive: Archive) -> Module:
    """The module with the members that its `__setstate__` builds, if that packs weights."""
    saved = module.saved_state
    if saved is None or saved.members.keys().isdisjoint(_PACKING_MEMBERS):
        return module
    built = members_built(module, saved, archive)
    if built is None or not any(is_packed(part) for part, _ in parts(built)):
        return module
    training = built.pop("training", None)
    tensors = {name: value for name, value in built.items() if isinstance(value, Tensor)}
    others = (name for name in built if name not in tensors)
    return replace(
        module,
        buffers={**module.buffers, **tensors},
        attributes={x: Attribute(saved.members.get(x, "Any"), built[x]) for x in others},
        training=module.training if training is None else bool(training),
        saved_state=None,
    )


def with_own_weights(module: Module) -> Module:
    """The layer with its packed weights as members, and without the modules that held them."""
    found = dict(_packed_in(module))
    if not found:
        return module
    gone = {path[0] for path in found}
    if EARLY_CELLS in gone:  # the other packed members repeat this list
        found = {path: packed for path, packed in found.items() if path[0] == EARLY_CELLS}
    plain = {name: x.value for name, x in module.attributes.items() if name not in gone}
    is_torchs_own = all(_OWN_MEMBER.fullmatch(path[0]) for path in found)
    plain = {name: x for name, x in plain.items() if is_torchs_own and _is_setting(x)}
    settings: dict[Path, Value] = {(name,): x for name, x in plain.items()}
    for holder in gone & module.submodules.keys():
        held = module.submodules[holder].attributes.items()
        settings |= {(holder, name): x.value for name, x in held if _is_setting(x.value)}
    # A cell keeps its biases twice.
    gone |= {*plain, *(f"bias{x[-3:]}" for x in gone if x.endswith(("_ih", "_hh")))}
    bare = replace(
        module,
        attributes={name: x for name, x in module.attributes.items() if name not in gone},
        submodules={name: x for name, x in module.submodules.items() if name not in gone},
        settings=settings,
    )
    names = (*module.attributes, *module.buffers)
    both_ways = bool(plain.get("bidirectional")) or any(x.endswith("_reverse") for x in names)
    return holding(bare, found, both_ways)


def holding(module: Module, found: Mapping[Path, Packed], bidirectional: bool = False) -> Module:
    """The module with the tensors of these objects, and a handle in the place of each."""
    buffers, handles = dict(module.buffers), dict(module.handles)
    taken = {*module.parameters, *module.attributes, *module.submodules}
    for position, (path, packed) in enumerate(found.items()):
        suffix = _suffix(path[0], packed, position, bidirectional)
        members = {}
        for role, tensor in packed.fields.items():
            name = role + suffix
            while name in buffers or name in taken:
                name += "_packed"
            members[role] = name
            buffers[name] = replace(tensor, requires_grad=False)
        handles[path] = Handle(members, packed.packing)
    return replace(module, buffers=buffers, handles=handles)


def cell_suffix(position: int, bidirectional: bool) -> str:
    layer, is_reverse = divmod(position, 2 if bidirectional else 1)
    return f"_l{layer}{'_reverse' * is_reverse}"


def without_strays(module: Module) -> Module:
    """Refuse packed weights that no layer has taken, rather than lose them."""
    values = {name: attribute.value for name, attribute in module.attributes.items()}
    strays = [x for x, value in values.items() if any(is_packed(y) for y, _ in parts(value))]
    if saved := module.saved_state:
        strays += (name for name, text in saved.members.items() if _NATIVE in text)
        strays += ("__getstate__" for part, _ in parts(saved.value) if is_packed(part))
    if strays:
        raise UnsupportedError(
            f"{printable(strays[0])} holds packed weights in a form that no layer of torch has",
            "Load the file with torch.jit.load (torch 2.15 or older), and save what you need.",
        )
    return module


def _suffix(member: str, packed: Packed, position: int, bidirectional: bool) -> str:
    if member.startswith((CELLS, EARLY_CELLS)):
        if packed.class_name == "cell":
            return cell_suffix(position, bidirectional)
        return ("_ih", "_hh")[position % 2] + cell_suffix(position // 2, bidirectional)
    rest = re.sub(rf"^({PACKED}|_packed_weight)", "", member)
    return rest and "_" + re.sub(r"\W", "_", rest).strip("_")


def _packed_in(module: Module, is_holder: bool = False) -> Iterator[tuple[Path, Packed]]:
    for name, attribute in module.attributes.items():
        if is_packed(value := attribute.value):
            yield (name,), value
        elif isinstance(value, list) and name in (CELLS, EARLY_CELLS):
            yield from (((name, str(at)), x) for at, x in enumerate(value) if is_packed(x))
    for name, child in module.submodules.items():
        if (is_holder or name in (PACKED, CELLS)) and not any(child.state()):
            yield from (((name, *path), x) for path, x in _packed_in(child, True))


def _is_setting(value: object) -> bool:
    plain = bool, int, float, str, tuple, list
    return all(isinstance(part, plain) for part, _ in parts(value))
