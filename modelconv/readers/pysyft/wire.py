"""Split a protobuf message into its fields without a schema, to tell which message it is."""

from __future__ import annotations

from dataclasses import dataclass, field

from modelconv import limits

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10


@dataclass
class Fields:
    """The fields of one message by number. A fixed-width field counts as a number."""

    numbers: dict[int, int] = field(default_factory=dict)
    blocks: dict[int, list[memoryview]] = field(default_factory=dict)
    # False if the bytes are no message, or end inside a field. What came before is kept.
    whole: bool = True
    _children: dict[int, Fields] = field(default_factory=dict)

    @property
    def present(self) -> set[int]:
        return self.numbers.keys() | self.blocks.keys()

    def block(self, number: int) -> memoryview:
        """The first length-delimited field of that number, or no bytes."""
        return self.blocks[number][0] if number in self.blocks else memoryview(b"")

    def child(self, number: int) -> Fields:
        if number not in self._children:
            self._children[number] = split(self.block(number))
        return self._children[number]


def split(data: memoryview) -> Fields:
    fields = Fields()
    position = count = 0
    try:
        while position < len(data):
            count += 1
            limits.require(count, limits.MAX_MESSAGE_FIELDS, "the number of fields in a message")
            position = _read_field(data, position, fields)
        fields.whole = position == len(data)
    except (IndexError, ValueError):
        fields.whole = False
    return fields


def varints(data: memoryview, most: int) -> list[int] | None:
    """The numbers of a packed field, or None if it is not one of at most `most`."""
    numbers: list[int] = []
    position = 0
    try:
        while position < len(data) and len(numbers) < most:
            number, position = _varint(data, position)
            numbers.append(number)
    except (IndexError, ValueError):
        return None
    return numbers if position == len(data) else None


def _read_field(data: memoryview, position: int, fields: Fields) -> int:
    tag, position = _varint(data, position)
    number, wire_type = tag >> 3, tag & 7
    if number == 0:
        raise ValueError("no field has the number 0")
    if wire_type == _VARINT:
        fields.numbers[number], position = _varint(data, position)
        return position
    if wire_type == _LENGTH_DELIMITED:
        length, position = _varint(data, position)
        fields.blocks.setdefault(number, []).append(data[position : position + length])
        return position + length
    if wire_type not in (_FIXED32, _FIXED64):
        raise ValueError("no such wire type")
    end = position + (4 if wire_type == _FIXED32 else 8)
    fields.numbers[number] = int.from_bytes(data[position:end], "little")
    return end


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index in range(_LONGEST_VARINT):
        byte = data[position + index]
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a varint is too long")
