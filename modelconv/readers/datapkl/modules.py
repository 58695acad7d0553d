"""Turn the pickled objects of data.pkl into the module tree."""

import re
from contextlib import suppress
from dataclasses import field
from typing import Any

from modelconv import limits
from modelconv.errors import DamagedError, UnsupportedError
from modelconv.frozen import changing
from modelconv.model import (
    Attribute,
    Device,
    EnumValue,
    Instance,
    Module,
    SavedState,
    Tensor,
    Value,
    parts,
)
from modelconv.readers.damage import FETCH_AGAIN, damaged, lost_tensor, salvaged
from modelconv.readers.datapkl.declarations import ClassDeclaration
from modelconv.readers.datapkl.pickles import (
    NATIVE_CLASSES,
    USE_TORCH,
    PickledModule,
    holds_weights,
)
from modelconv.readers.members import TreeSize, check_kind, described, is_int64
from modelconv.readers.views import Unusable, ViewChecker
from modelconv.releases import Release
from modelconv.text import some_of

_FOREIGN_CLASS = re.compile(re.escape(NATIVE_CLASSES) + r"(?!quantized\.)")
_PLAIN = (bool, float, complex, EnumValue, str, list, tuple, dict, Device, Instance, type(None))


@changing
class _Members:
    parameters: dict[str, Tensor] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    submodules: dict[str, Module] = field(default_factory=dict)
    training: bool | None = None
    left_out: dict[str, str] = field(default_factory=dict)


class TreeReader:
    def __init__(self, release: Release, views: ViewChecker, salvage: bool) -> None:
        self.warnings: list[str] = []
        self.slips: list[str] = []
        # The tensors that only some of the possible releases had in the state_dict.
        self.doubtful: list[str] = []
        self._release = release
        self._views = views
        self._salvage = salvage
        self._size = TreeSize()
        self._modules: dict[PickledModule, Module] = {}
        self._is_checkpoint = False

    def read(self, pickled: PickledModule, prefix: str = "", depth: int = 0) -> Module:
        """`prefix` is what the keys of the module's members start with."""
        # A shared module is read at each of its places, since each counts towards the limits.
        return self._modules.setdefault(pickled, self._read(pickled, prefix, depth))

    def _read(self, pickled: PickledModule, prefix: str, depth: int) -> Module:
        declaration = pickled.declaration or _guessed_declaration(pickled.state)
        if not depth:
            self._is_checkpoint = not (declaration.has_methods or "training" in declaration.members)
        self._size.add(declaration.members, prefix, depth)
        if strays := declaration.strays():
            cause = f"{described(prefix)} declares {some_of(strays)}, which belongs to nothing"
            self.slips.append(cause)
        if declaration.has_setstate:
            return self._saved_module(pickled, declaration, prefix)
        if not isinstance(pickled.state, dict) or set(pickled.state) != set(declaration.members):
            raise DamagedError(
                f"data.pkl and the class {pickled.class_name} disagree on the members"
                f" of {described(prefix)}",
                FETCH_AGAIN,
            )
        members = _Members()
        for name in declaration.members:
            value = pickled.state[name]
            if isinstance(value, PickledModule):
                members.submodules[name] = self.read(value, f"{prefix}{name}.", depth + 1)
            elif name == "training" and isinstance(value, bool):
                members.training = value
            else:
                self._add(members, declaration, name, value, prefix + name)
        return Module(**vars(members), class_name=pickled.class_name)

    def _add(
        self, members: _Members, declaration: ClassDeclaration, name: str, value: Any, key: str
    ) -> None:
        type_text = declaration.members[name]
        is_tensor = isinstance(value, Tensor | Unusable)
        if isinstance(value, Unusable) and not value.holds_weights:
            self._leave_out(value, key)
            members.left_out[name] = value.fault
        elif is_tensor and name in declaration.parameters:
            members.parameters[name] = self._tensor(value, key)
        elif self._is_buffer(declaration, name, is_tensor, key):
            members.buffers[name] = self._tensor(value, key)
        elif not self._release.before("1.5") and (unusable := _first_unusable(value)):
            self._leave_out(unusable, key)
            members.left_out[name] = unusable.fault
        else:
            with suppress(*salvaged(self._salvage)):
                check_kind(checked_value(value, key, self._views), type_text, key)
                members.attributes[name] = Attribute(type_text, value)

    def _is_buffer(
        self, declaration: ClassDeclaration, name: str, is_tensor: bool, key: str = ""
    ) -> bool:
        if self._is_checkpoint and is_tensor:  # `torch::save` lists no buffers, nor moments
            return True
        # The state_dict of 1.3 goes by the value, and that of 1.4 to 1.8 by the declared type.
        type_text, listed = declaration.members[name], declaration.buffers
        if listed is None and is_tensor and type_text == "Optional[Tensor]":
            boundary = (1, 4)
        elif listed is not None and is_tensor and type_text == "Tensor" and name not in listed:
            boundary = (1, 9)
        else:
            return type_text == "Tensor" if listed is None else is_tensor and name in listed
        is_buffer = self._release.before(boundary)
        if key and boundary in self._release.straddled:
            self.doubtful.append(key)
        return is_buffer

    def _leave_out(self, unusable: Unusable, key: str) -> None:
        """Warn of an attribute that cannot be carried over. It blocks only code that reads it."""
        if unusable.is_packed and not self._salvage:
            raise unusable.error(f"attribute {key}")
        self.warnings.append(f"attribute {key} is left out: it {unusable.fault}")

    def _tensor(self, value: object, key: str) -> Tensor:
        try:
            return self._views.check(value, f"tensor {key}")
        except salvaged(self._salvage) as error:
            return lost_tensor(key, error)

    def _may_have_state(self, declaration: ClassDeclaration) -> bool:
        """Whether it declares weights or submodules, which `__setstate__` can build of numbers."""
        return any(
            name in declaration.parameters
            or self._is_buffer(declaration, name, True)
            or (text.startswith("__torch__.") and not text.startswith(NATIVE_CLASSES))
            for name, text in declaration.members.items()
        )

    def _is_beyond_code(self, pickled: PickledModule, declaration: ClassDeclaration) -> bool:
        """Whether its state has what running `__setstate__` here could not take or build."""
        is_native = any(_FOREIGN_CLASS.search(text) for text in declaration.members.values())
        state = (part for part, _ in parts(pickled.state))
        return is_native or any(isinstance(part, Unusable | PickledModule) for part in state)

    def _saved_module(
        self, pickled: PickledModule, declaration: ClassDeclaration, prefix: str
    ) -> Module:
        if not self._release.before("1.5") and self._is_beyond_code(pickled, declaration):
            if not holds_weights(pickled.state) and not self._may_have_state(declaration):
                left_out = dict.fromkeys(declaration.members, "is built of an object of C++")
                return Module(class_name=pickled.class_name, left_out=left_out)
            if not self._salvage:
                raise _unrestorable(pickled, prefix)
        members = {name: text for name, text in declaration.members.items() if name != "training"}
        parameters = tuple(name for name in members if name in declaration.parameters)
        try:
            value = checked_value(pickled.state, f"{prefix}__getstate__", self._views)
        except salvaged(self._salvage) as error:
            names = [name for name, text in members.items() if text == "Tensor"]
            return Module(buffers={name: lost_tensor(prefix + name, error) for name in names})
        is_listed = declaration.buffers is not None
        buffers = tuple(
            name
            for name, text in members.items()
            if name not in parameters
            and self._is_buffer(declaration, name, is_listed or text == "Tensor", prefix + name)
        )
        saved = SavedState(value, members, parameters, buffers)
        return Module(class_name=pickled.class_name, saved_state=saved)


def checked_value(value: Any, key: str, views: ViewChecker) -> Value:
    what = f"attribute {key}"
    for part, depth in parts(value):
        limits.require(depth, limits.MAX_ATTRIBUTE_DEPTH, f"the nesting of {what}")
        if isinstance(part, Tensor | Unusable):
            views.check(part, what)
        elif isinstance(part, PickledModule):
            raise UnsupportedError(
                f"{what} holds a module inside a container",
                "Hold it in a ModuleList or ModuleDict, and save the model again.",
            )
        elif not isinstance(part, _PLAIN) and not is_int64(part):
            raise damaged(f"{what} holds something that is no TorchScript value")
    checked: Value = value
    return checked


def _unrestorable(pickled: PickledModule, prefix: str) -> UnsupportedError:
    packed = any(
        isinstance(part, Unusable) or (isinstance(part, Tensor) and part.quantization)
        for part, _ in parts(pickled.state)
    )
    weights = "packed parameters" if packed else "weights"
    return UnsupportedError(
        f"{described(prefix)} ({pickled.class_name}) builds its {weights} in __setstate__,"
        " from objects that modelconv does not convert",
        USE_TORCH,
    )


def _guessed_declaration(state: Any) -> ClassDeclaration:
    """For --salvage: the pickle alone still names every tensor, though not its role."""
    if not isinstance(state, dict) or any(type(name) is not str for name in state):
        return ClassDeclaration(is_module=True, members={"state": "Tensor"}, has_setstate=True)
    members = {
        name: "Tensor" if isinstance(value, Tensor | Unusable) else "Any"
        for name, value in state.items()
    }
    trained = (name for name, value in state.items() if getattr(value, "requires_grad", False))
    return ClassDeclaration(is_module=True, members=members, parameters=frozenset(trained))


def _first_unusable(value: object) -> Unusable | None:
    """A part that cannot be carried over. Packed weights come first, as they stop the reading."""
    found = (part for part, _ in parts(value) if isinstance(part, Unusable))
    return max(found, key=lambda part: part.is_packed, default=None)
