"""A reader of pickles that imports nothing and calls only what its caller lists.

Python's own cannot be bounded, and misreads the signed bytes of a ModelDef's attribute table.
What this one returns has no cycle, and is within the limits even with every reference expanded.
"""

import struct
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from modelconv import limits
from modelconv.errors import UnsafeError
from modelconv.frozen import changing, frozen, unique
from modelconv.readers.damage import damaged


@unique
class Global:
    """What a name in a pickle stands for. One that is only mentioned stays in the result as is.

    The functions get untrusted values, and may raise TypeError or ValueError to reject them.
    """

    # Makes the value from the arguments of REDUCE or NEWOBJ.
    call: Callable[..., object] | None = None
    # Makes the value from the state of the BUILD that follows an empty NEWOBJ.
    build: Callable[[Any], object] | None = None
    # Whatever the caller wants to recognise it by, such as the dtype of a storage class.
    meaning: object = None


def unpickle(
    data: bytes,
    name: str,
    known_globals: Mapping[tuple[str, str], Global],
    *,
    start: int = 0,
    persistent_load: Callable[[Any], object] | None = None,
    signed_bytes: bool = False,
    any_text: bool = False,
    max_depth: int = limits.MAX_PICKLE_DEPTH,
) -> tuple[Any, int]:
    """The value of the pickle at `start`, and the position after it. `name` is for messages.

    With `any_text`, a string need not be UTF-8: TorchScript saves `bytes` as strings.
    """
    machine = _Machine(data, start, name, known_globals, persistent_load, max_depth)
    numbers = _SIGNED_NUMBERS if signed_bytes else _NUMBERS
    try:
        return machine.run(numbers, "surrogateescape" if any_text else "strict"), machine.position
    except (IndexError, struct.error) as error:
        fault = "it is cut short" if machine.position >= len(data) else "a value is missing"
        raise damaged(f"{name} is a broken pickle: {fault} at byte {machine.position}") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise damaged(f"{name} is a broken pickle: {error} at byte {machine.position}") from error


@dataclass(slots=True, eq=False)
class _Cell:
    """A value with its expanded size and its depth.

    Both stay true because a container may not change once it is part of another, which only
    the pickle of a cycle needs.
    """

    value: Any
    size: int = 1
    depth: int = 0
    sealed: bool = False


@frozen
class _Unbuilt:
    build: Callable[[Any], object]


_U8, _U16, _U32 = struct.Struct("<B"), struct.Struct("<H"), struct.Struct("<I")
_NUMBERS = {"K": _U8, "M": _U16, "J": struct.Struct("<i"), "G": struct.Struct(">d")}
_SIGNED_NUMBERS = {**_NUMBERS, "K": struct.Struct("<b")}
_CONSTANTS = {"N": None, "\x88": True, "\x89": False}
# By the layout of their length. Python 2 wrote its strings with T and U.
_STRINGS = {"X": _U32, "T": _U32, "U": _U8, "\x8c": _U8}
_MEMO_WRITES = {"q": _U8, "r": _U32}
_MEMO_READS = {"h": _U8, "j": _U32}
_SHORT_TUPLES = {")": 0, "\x85": 1, "\x86": 2, "\x87": 3}
_CHARACTERS_PER_VALUE = 16
_LONGEST_GLOBAL = 1024


@changing
class _Machine:
    data: bytes
    position: int
    name: str
    known_globals: Mapping[tuple[str, str], Global]
    persistent_load: Callable[[Any], object] | None
    max_depth: int
    stack: list[_Cell] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    memo: dict[int, _Cell] = field(default_factory=dict)

    def run(self, numbers: Mapping[str, struct.Struct], text_errors: str) -> Any:
        stack = self.stack
        for _ in range(limits.MAX_PICKLE_STEPS):
            opcode = chr(self.data[self.position])
            self.position += 1
            if opcode in numbers:
                stack.append(_Cell(self.number(numbers[opcode])))
            elif opcode in _MEMO_WRITES:
                self.memo[self.number(_MEMO_WRITES[opcode])] = stack[-1]
            elif opcode in _MEMO_READS:
                self.recall(self.number(_MEMO_READS[opcode]))
            elif opcode in _STRINGS:
                text = self.take(self.number(_STRINGS[opcode])).decode(errors=text_errors)
                stack.append(_Cell(text, 1 + len(text) // _CHARACTERS_PER_VALUE))
            elif opcode in _CONSTANTS:
                stack.append(_Cell(_CONSTANTS[opcode]))
            elif opcode == ".":
                if len(stack) != 1 or self.marks:
                    raise ValueError("it stops with other than one value")
                return self.values(_Cell(None), stack)[0]
            else:
                self.step(opcode)
        raise limits.exceeded(limits.MAX_PICKLE_STEPS, f"the number of steps in {self.name}")

    def step(self, opcode: str) -> None:
        match opcode:
            case "(":  # MARK
                self.marks.append(len(self.stack))
            case "]":  # EMPTY_LIST
                self.stack.append(_Cell([]))
            case "}":  # EMPTY_DICT
                self.stack.append(_Cell({}))
            case "t":  # TUPLE
                self.push(tuple, self.pop_marked())
            case _ if opcode in _SHORT_TUPLES:
                self.push(tuple, self.pop(_SHORT_TUPLES[opcode]))
            case "a" | "e":  # APPEND, APPENDS
                items = self.pop(1) if opcode == "a" else self.pop_marked()
                self.top(list).extend(self.values(self.stack[-1], items))
            case "s" | "u":  # SETITEM, SETITEMS
                self.set_items(self.pop(2) if opcode == "s" else self.pop_marked())
            case "c":  # GLOBAL
                self.find(self.line(), self.line())
            case "\x93":  # STACK_GLOBAL
                self.find(*(_expect(cell.value, str) for cell in self.pop(2)))
            case "R" | "\x81":  # REDUCE, NEWOBJ
                self.push(lambda pair: _instantiate(*pair), self.pop(2), levels=0)
            case "b":  # BUILD
                self.build(self.pop(1))
            case "Q" if load := self.persistent_load:  # BINPERSID
                self.push(lambda ids: load(*ids), self.pop(1), levels=0)
            case "\x8a":  # LONG1
                digits = self.take(self.number(_U8))
                self.stack.append(_Cell(int.from_bytes(digits, "little", signed=True)))
            case "\x94":  # MEMOIZE
                self.memo[len(self.memo)] = self.stack[-1]
            case "\x80" | "\x95":  # PROTO, FRAME
                self.take(1 if opcode == "\x80" else 8)
            case "i":  # INST
                raise self.refusal(self.line(), self.line())
            case _:
                raise ValueError(f"opcode {ord(opcode):#04x} is none that PyTorch writes here")

    def number(self, layout: struct.Struct) -> Any:
        self.position += layout.size
        return layout.unpack_from(self.data, self.position - layout.size)[0]

    def take(self, count: int) -> bytes:
        if self.position + count > len(self.data):
            raise ValueError("it is cut short")
        self.position += count
        return self.data[self.position - count : self.position]

    def line(self) -> str:
        end = self.data.find(b"\n", self.position, self.position + _LONGEST_GLOBAL)
        if end < 0:
            raise ValueError("the name of a global is cut short")
        return self.take(end + 1 - self.position)[:-1].decode()

    def pop(self, count: int) -> list[_Cell]:
        first = len(self.stack) - count
        if first < (self.marks[-1] if self.marks else 0):
            raise ValueError("a value is missing")
        cells = self.stack[first:]
        del self.stack[first:]
        return cells

    def pop_marked(self) -> list[_Cell]:
        return self.pop(len(self.stack) - self.marks.pop())

    def top(self, kind: type) -> Any:
        return _expect(self.stack[-1].value, kind)

    def recall(self, index: int) -> None:
        if index not in self.memo:
            raise ValueError(f"memo entry {index} was never written")
        self.stack.append(self.memo[index])

    def values(self, holder: _Cell, parts: list[_Cell], levels: int = 1) -> list[Any]:
        """The values of `parts`, which are counted as contents of `holder` from now on."""
        for part in parts:
            if isinstance(part.value, _Unbuilt):
                raise ValueError("an object is used before it is built")
            part.sealed = True
            holder.size += part.size
            if part.depth + levels > holder.depth:
                holder.depth = part.depth + levels
        if holder.sealed:
            raise ValueError("a container holds itself, or changes after it was used")
        if holder.size > limits.MAX_PICKLE_VALUES:
            raise limits.exceeded(limits.MAX_PICKLE_VALUES, f"the expanded size of {self.name}")
        if holder.depth > self.max_depth:
            raise limits.exceeded(self.max_depth, f"the nesting of {self.name}")
        return [part.value for part in parts]

    def push(
        self, make: Callable[[list[Any]], object], parts: list[_Cell], levels: int = 1
    ) -> None:
        cell = _Cell(None)
        cell.value = make(self.values(cell, parts, levels))
        self.stack.append(cell)

    def set_items(self, parts: list[_Cell]) -> None:
        target, items = self.top(dict), self.values(self.stack[-1], parts)
        if len(items) % 2:
            raise ValueError("a key has no value")
        for key in items[::2]:
            # Wide ints and tuples can be chosen to collide, which makes a dict quadratic.
            if isinstance(key, tuple) or (isinstance(key, int) and key.bit_length() > 64):
                raise ValueError("a dict has a key that TorchScript does not allow")
        target.update(zip(items[::2], items[1::2], strict=True))

    def build(self, state: list[_Cell]) -> None:
        cell = self.stack[-1]
        # The state of an OrderedDict is its attributes, such as the _metadata of a state_dict.
        if not isinstance(cell.value, OrderedDict):
            cell.value = self.top(_Unbuilt).build(*self.values(cell, state))

    def find(self, module: str, name: str) -> None:
        try:
            self.stack.append(_Cell(self.known_globals[module, name]))
        except KeyError:
            raise self.refusal(module, name) from None

    def refusal(self, module: str, name: str) -> UnsafeError:
        return UnsafeError(
            f"{self.name} names the global {module[:200]}.{name[:200]}, which is not allowed",
            "Nothing was run. Unless you trust this file, do not open it with pickle or torch.",
        )


def _instantiate(target: object, arguments: object) -> object:
    known: Global = _expect(target, Global)
    if known.call:
        return known.call(*_expect(arguments, tuple))
    if known.build and arguments == ():
        return _Unbuilt(known.build)
    if known.build and not isinstance(arguments, tuple):  # how TorchScript writes an enum
        return known.build(arguments)
    raise ValueError("a global is called that takes no such call")


def _expect(value: object, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} stands where a {kind.__name__} should")
    return value
