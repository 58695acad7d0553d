"""Split a protobuf message into its fields without a schema, to tell which message it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from modelconv import limits

VARINT, LENGTH_DELIMITED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}
LONGEST_VARINT = 10
# No message of PySyft has so high a number. Higher ones count as this, to bound the memory.
_OTHER_NUMBER = 32


@dataclass
class Fields:
    """The first field of each number in a message. One of fixed width counts as a number."""

    numbers: dict[int, int] = field(default_factory=dict)
    blocks: dict[int, memoryview] = field(default_factory=dict)
    counts: Counter[int] = field(default_factory=Counter)
    # False if the bytes are no message, or end inside a field. What came before is kept.
    whole: bool = True
    _children: dict[int, Fields] = field(default_factory=dict)

    @property
    def present(self) -> set[int]:
        return set(self.counts)

    def block(self, number: int) -> memoryview:
        return self.blocks.get(number, memoryview(b""))

    def child(self, number: int) -> Fields:
        if number not in self._children:
            self._children[number] = split(self.block(number))
        return self._children[number]


def split(data: memoryview) -> Fields:
    fields = Fields()
    try:
        for number, value in _each_field(data):
            fields.counts[number] += 1
            if isinstance(value, int):
                fields.numbers.setdefault(number, value)
            else:
                fields.blocks.setdefault(number, value)
    except (IndexError, ValueError):
        fields.whole = False
    return fields


def repeated(data: memoryview, wanted: int) -> Iterator[memoryview]:
    """Each length-delimited field of that number, as far as the message can be followed."""
    with suppress(IndexError, ValueError):
        for number, value in _each_field(data):
            if number == wanted and not isinstance(value, int):
                yield value


def varints(data: memoryview, most: int) -> list[int] | None:
    """The numbers of a packed field, or None if it is not one of at most `most`."""
    numbers: list[int] = []
    position = 0
    try:
        while position < len(data) and len(numbers) < most:
            number, position = varint(data, position)
            numbers.append(number)
    except (IndexError, ValueError):
        return None
    return numbers if position == len(data) else None


def _each_field(data: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Gives what there is of a field that is cut short, and then raises."""
    position = count = 0
    while position < len(data):
        count += 1
        limits.require(count, limits.MAX_MESSAGE_FIELDS, "the number of fields in a message")
        tag, start = varint(data, position)
        number, wire_type = min(tag >> 3, _OTHER_NUMBER), tag & 7
        value: int | memoryview
        if number and wire_type == VARINT:
            value, position = varint(data, start)
        elif number and wire_type == LENGTH_DELIMITED:
            length, start = varint(data, start)
            position = start + length
            value = data[start:position]
        elif number and wire_type in FIXED_BYTES:
            position = start + FIXED_BYTES[wire_type]
            value = int.from_bytes(data[start:position], "little")
        else:
            raise ValueError("this is no tag")
        yield number, value
    if position > len(data):
        raise ValueError("the last field is cut short")


def varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index in range(LONGEST_VARINT):
        byte = data[position + index]
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a varint is too long")
