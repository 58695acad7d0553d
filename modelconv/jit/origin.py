"""What a loaded module keeps of its file, so that it can be described as a model again.

It is the model without the bytes of the tensors that the module holds, pickled. As bytes it costs
nothing to copy, and a user's pickle opens even if the classes inside have changed since.
"""

import io
import pickle
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any, NoReturn

import torch
from torch import nn

from modelconv.decompiler.emit.names import Names
from modelconv.errors import UnsupportedError
from modelconv.model import (
    SETSTATE,
    Attribute,
    Device,
    EnumValue,
    Instance,
    Model,
    Module,
    Source,
    Storage,
    Tensor,
    Value,
    tensors_in,
)
from modelconv.runtime.arguments import converted
from modelconv.runtime.describing import Describer
from modelconv.tensors.changing import with_changed_tensors
from modelconv.text import printable

Path = tuple[str, ...]
# The attribute in which each submodule has the pickled `_Origin` and its own path.
ORIGIN = "_modelconv_origin"
OTHER_WAYS = "Save its state_dict() with torch.save, or a graph of it with torch.export.save."
_NOT_SETTINGS = frozenset({*vars(nn.Module()), ORIGIN})


@dataclass(frozen=True)
class _Place:
    # What the saved code takes for granted, as `_structure` gives it.
    structure: Mapping[str, object]
    # The live name of each of the file's attributes and constants that the module holds.
    attributes: Mapping[str, str]
    constants: Mapping[int, str]


@dataclass(frozen=True)
class _Origin:
    model: Model
    places: Mapping[Path, _Place]
    # The file's name for each generated class, and the live names of its fields and methods.
    classes: Mapping[str, tuple[str, Mapping[str, str]]]


def remember(root: nn.Module, model: Model, names: Names) -> None:
    """`root` has just been built from `model`, whose reader is still open."""
    paths = dict(_first_paths(root, (), set()))
    modules = dict(model.root.walk())
    members = {node.path: found for node, found in names.members.items()}
    held = {tensor.storage for _, tensor in model.root.state()}
    places = {}
    for path, live in paths.items():
        vars(live)[ORIGIN] = b"", path
    for path, live in paths.items():
        saved = modules[path].attributes if path in modules else {}
        own = members[path].attributes if path in members else {}
        attributes = {name: own[name] for name in saved if name in own and hasattr(live, own[name])}
        constants = members[path].constants if path in members else {}
        values = [*(saved[x].value for x in attributes), *map(model.constants.get, constants)]
        held.update(tensor.storage for tensor in tensors_in(values))
        places[path] = _Place(_structure(live, attributes), attributes, dict(constants))
    classes = {new: (old, names.fields.get(old, {})) for old, new in names.classes.items()}
    file = io.BytesIO()
    bare = replace(model, extra_files={}, inputs=(), name="")
    _Pickler(file, held).dump(_Origin(bare, places, classes))
    data = file.getvalue()
    for path, live in paths.items():
        vars(live)[ORIGIN] = data, path


def _first_paths(live: nn.Module, path: Path, seen: set[int]) -> Iterator[tuple[Path, nn.Module]]:
    seen.add(id(live))
    yield path, live
    for name, child in live._modules.items():
        if child is not None and id(child) not in seen:
            yield from _first_paths(child, (*path, name), seen)


def _structure(live: nn.Module, attributes: Mapping[str, str]) -> dict[str, object]:
    """Each thing by the words for it. Settings are the plain values that the file does not hold."""
    loose = {*attributes.values(), *_NOT_SETTINGS}
    tensors = {**live._parameters, **live._buffers}
    children = {name: getattr(x, ORIGIN, [x is None])[-1] for name, x in live._modules.items()}
    return {
        "list of tensors": {name for name, x in tensors.items() if x is not None} - loose,
        "list of submodules": list(children.items()),
        "list of hooks": (len(live._forward_pre_hooks), len(live._forward_hooks)),
        "class": type(live).__name__,
        "code": {x for x in vars(live) if callable(getattr(type(live), x, None))} - loose,
        **{
            f"setting `{name}`": repr(value)
            for name, value in vars(live).items()
            if name not in loose and isinstance(value, int | float | str | tuple | None)
        },
    }


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, held: set[Storage]) -> None:
        super().__init__(file)
        self._held = held

    def reducer_override(self, part: object) -> Any:
        if isinstance(part, Storage) and part in self._held:
            return Storage, (part.name, part.nbytes, _held_elsewhere)
        if isinstance(part, Storage):
            return Storage.of, (part.name, bytes(part.read()))
        if isinstance(part, Source):
            return Source, (part.name, partial(str, part.read()), part.restated)
        return NotImplemented


def _held_elsewhere() -> NoReturn:
    raise UnsupportedError("it needs a tensor that another module holds", "Save the whole model.")


def described(live: nn.Module) -> Model:
    """The model that a loaded module now is."""
    data, path = vars(live)[ORIGIN]
    try:
        origin: _Origin = pickle.loads(data)
    except (AttributeError, ImportError, TypeError) as error:
        cause = "another release of modelconv loaded this module"
        advice = "Load its file again, and give that module this one's state_dict()."
        raise UnsupportedError(cause, advice) from error
    with torch.no_grad():
        return _Present(origin, data).model(live, path)


class _Present:
    def __init__(self, origin: _Origin, data: bytes) -> None:
        self._origin, self._data = origin, data
        self._describer = Describer(self._object)
        self._modules: dict[tuple[Module, int], Module] = {}
        # The tensor that each of the file's has become, for the places that no module holds.
        self._tensors: dict[Hashable, Tensor] = {}

    def model(self, root: nn.Module, path: Path) -> Model:
        model = self._origin.model
        for live in root.modules():
            place = self._checked(live)
            for index, name in place.constants.items():
                self._tensor(model.constants[index], getattr(live, name))
        if (old := dict(model.root.walk()).get(path)) is None:
            raise UnsupportedError("the file has no such module", "Save the module that holds it.")

        def present(part: Tensor | Device) -> Tensor | Device:
            return self._tensors.get(part.view, part) if isinstance(part, Tensor) else part

        return with_changed_tensors(replace(model, root=self._module(old, root)), present)

    def _checked(self, live: nn.Module) -> _Place:
        """An owner is checked before its submodules, so each of those has an origin."""
        data, path = vars(live)[ORIGIN]
        place = self._origin.places.get(path) if data == self._data else None
        now = _structure(live, place.attributes) if place else {}
        then = place.structure if place else {"file": ""}
        if changed := [what for what, value in then.items() if now.get(what) != value]:
            where = f"'{printable('.'.join(path))}'" if path else "the model"
            cause = f"the {printable(changed[0])} of {where} is not the one that was loaded"
            raise UnsupportedError(f"{cause}, so the file's code no longer fits", OTHER_WAYS)
        assert place
        return place

    def _module(self, old: Module, live: nn.Module) -> Module:
        for name, why in old.left_out.items():
            raise UnsupportedError(f"its attribute {printable(name)} {why}", OTHER_WAYS)
        if (old, id(live)) not in self._modules:
            parameters, buffers = (
                {name: self._tensor(tensor, _own(live, name)) for name, tensor in tensors.items()}
                for tensors in (old.parameters, old.buffers)
            )
            names = self._origin.places[vars(live)[ORIGIN][1]].attributes
            attributes = {
                name: self._attribute(x, getattr(live, names[name])) if name in names else x
                for name, x in old.attributes.items()
            }
            children = {
                name: x if (child := live._modules.get(name)) is None else self._module(x, child)
                for name, x in old.submodules.items()
            }
            self._modules[old, id(live)] = replace(
                old,
                parameters=parameters,
                buffers=buffers,
                attributes=attributes,
                submodules=children,
                training=None if old.training is None and live.training else live.training,
            )
        return self._modules[old, id(live)]

    def _tensor(self, old: Tensor, live: torch.Tensor) -> Tensor:
        tensor = self._describer.weight(
            replace(old, saved_device=old.saved_device or old.device), live
        )
        self._tensors.setdefault(old.view, tensor)
        return tensor

    def _attribute(self, old: Attribute, live: object) -> Attribute:
        """TorchScript converted a value as it was assigned, such as an int for a float."""
        if isinstance(old.value, Tensor) and isinstance(live, torch.Tensor):
            return replace(old, value=self._tensor(old.value, live))
        return replace(old, value=self._describer.value(converted(live, type(old.value))))

    def _object(self, live: object) -> Value:
        if type(live).__name__ not in self._origin.classes:
            raise UnsupportedError(f"TorchScript cannot hold a {type(live).__name__}", OTHER_WAYS)
        name, fields = self._origin.classes[type(live).__name__]
        if isinstance(live, Enum):
            return EnumValue(name, live.value)
        if SETSTATE in fields:
            values = {SETSTATE: getattr(live, fields["__getstate__"])()}
        else:
            values = {old: vars(live)[new] for old, new in fields.items() if new in vars(live)}
        return Instance(name, {field: self._describer.value(x) for field, x in values.items()})


def _own(live: nn.Module, name: str) -> Any:
    return live._parameters[name] if name in live._parameters else live._buffers[name]
