"""Read data.pkl and constants.pkl into inert values. No class is imported and no method runs."""

import re
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from modelconv import limits
from modelconv.errors import UnsupportedError
from modelconv.frozen import unique
from modelconv.model import SETSTATE, Device, EnumValue, Instance, Storage, Tensor, parts
from modelconv.readers.damage import damaged, indispensable, salvaged
from modelconv.readers.datapkl.declarations import ClassDeclaration, declarations
from modelconv.readers.datapkl.packed import described
from modelconv.readers.datapkl.tensors import TENSOR_GLOBALS, StorageTable
from modelconv.readers.members import list_globals
from modelconv.readers.records import Records
from modelconv.readers.unpickler import Global, unpickle
from modelconv.readers.views import Unusable

NATIVE_CLASSES = "__torch__.torch.classes."
_TORCHS_OWN_CLASSES = ("quantized", "rnn", "xnnpack", "sparse", "mkldnn", "metal", "vulkan")
# torch keeps adding dtypes, such as Float8_e8m0fnu.
_OTHER_STORAGE = re.compile(r"(?a)(ComplexHalf|[A-Za-z]{1,12}\d\w{0,16})Storage")
USE_TORCH = "Load the file with torch.jit.load (torch 2.15 or older), and save what you need."


@unique
class PickledModule:
    class_name: str
    # None in a salvaged archive whose record of code is lost.
    declaration: ClassDeclaration | None
    state: Any


class PickleReader:
    def __init__(self, records: Records, salvage: bool) -> None:
        self._records = records
        self._salvage = salvage
        self._classes: dict[str, dict[str, ClassDeclaration]] = {}
        self._code_bytes = 0
        # The records of storages that the pickles have named.
        self.used: set[str] = set()

    def read(self, stem: str) -> Any:
        """The value of STEM.pkl, whose storages are the records under STEM/."""
        key = f"{stem}.pkl"

        def find(name: str, _: int) -> Storage:
            self.used.add(f"{stem}/{name}")
            return self._records.get(f"{stem}/{name}")

        storages = StorageTable(find)
        with indispensable() if stem == "data" else nullcontext():
            data = self._records.read(key, limits.MAX_PICKLE_BYTES)
        return unpickle(data, key, _Globals(self), persistent_load=storages.load, any_text=True)[0]

    def code_keys(self) -> list[str]:
        """The records that should declare the classes met so far, whether they exist or not."""
        return list(self._classes)

    def script_class(self, qualifier: str, name: str) -> Global:
        class_name = f"{qualifier}.{name}"
        if class_name.startswith(NATIVE_CLASSES):
            return Global(build=partial(_native_object, class_name))
        try:
            declaration = self._declaration(qualifier, name)
        except salvaged(self._salvage):
            return Global(build=partial(PickledModule, class_name, None))
        if declaration.is_module:
            return Global(build=partial(PickledModule, class_name, declaration))
        return Global(build=partial(_instance, class_name, declaration))

    def _declaration(self, qualifier: str, name: str) -> ClassDeclaration:
        key = f"code/{qualifier.replace('.', '/')}.py"
        if key not in self._classes:
            self._classes[key] = {}
            self._code_bytes += self._records.get(key).nbytes
            limits.require(self._code_bytes, limits.MAX_CODE_BYTES, "the size of the code")
            self._classes[key] = declarations(self._records.code(key))
        if name not in self._classes[key]:
            raise damaged(f"record {key} does not declare the class {name}")
        return self._classes[key][name]


class _Globals(dict[tuple[str, str], Global]):
    """The closed list, and the archive's own classes, which are only names with a declaration."""

    def __init__(self, reader: PickleReader) -> None:
        super().__init__(_ARCHIVE_GLOBALS)
        self._reader = reader

    def __missing__(self, key: tuple[str, str]) -> Global:
        if key[0] == "torch" and (found := _OTHER_STORAGE.fullmatch(key[1])):
            return Global(meaning=found[1])
        if key[0].partition(".")[0] != "__torch__":
            raise KeyError(key)
        known = self[key] = self._reader.script_class(*key)
        return known


def holds_weights(value: object) -> bool:
    return any(
        part.holds_weights if isinstance(part, Unusable) else isinstance(part, Tensor)
        for part, _ in parts(value)
    )


def _instance(class_name: str, declaration: ClassDeclaration, state: Any) -> object:
    if declaration.is_enum and isinstance(state, int | float | str):
        return EnumValue(class_name, state)
    if declaration.has_setstate:
        return Instance(class_name, {SETSTATE: state})
    if not isinstance(state, dict):
        fault = f"is an object of class {class_name}, which only its own code can restore"
        return Unusable(UnsupportedError, fault, USE_TORCH, holds_weights(state))
    if any(type(name) is not str for name in state):
        raise TypeError("an object has a field whose name is no string")
    return Instance(class_name, state)


def _native_object(class_name: str, state: Any) -> Instance | Unusable:
    name, weights = class_name.removeprefix(NATIVE_CLASSES), holds_weights(state)
    if unusable := next((x for x, _ in parts(state) if isinstance(x, Unusable)), None):
        return replace(unusable, holds_weights=weights, is_packed=weights)
    if (library := name.partition(".")[0]) not in _TORCHS_OWN_CLASSES:
        fault = f"is an object of {name}, a class of another library: look for {library[:40]!a}"
        return Unusable(UnsupportedError, fault, USE_TORCH, weights)
    what = "holds packed parameters" if weights else "is an object of a C++ class"
    fault = f"{what} ({name}), which modelconv does not convert"
    return described(name, state) or Unusable(UnsupportedError, fault, USE_TORCH, weights, weights)


def _device(name: Any) -> Device:
    if type(name) is not str:
        raise TypeError("a device has no name")
    return Device(name)


def _complex(real: Any, imaginary: Any) -> complex:
    if not isinstance(real, float) or not isinstance(imaginary, float):
        raise TypeError("a complex number has a part that is no float")
    return complex(real, imaginary)


_ARCHIVE_GLOBALS = {
    **TENSOR_GLOBALS,
    **list_globals(Tensor, Unusable),
    ("torch.jit._pickle", "restore_type_tag"): Global(call=lambda value, _type: value),
    ("torch", "device"): Global(call=_device),
    ("builtins", "complex"): Global(call=_complex),
}
