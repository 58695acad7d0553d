"""Parse a ModelDef from JSON or from binary protobuf."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError

from modelconv import limits
from modelconv._protos.modeldef_pb2 import PROTO_VERSION_NEWEST, ModelDef
from modelconv.errors import DamagedError, LimitError, UnknownFormatError, UnsupportedError
from modelconv.model import Storage
from modelconv.readers.members import check_tree_size
from modelconv.readers.records import decode_text, read_whole
from modelconv.readers.sniffing import (
    HEAD_BYTES,
    VERSION_TAG,
    looks_like_json,
    names_modeldef_fields,
)
from modelconv.text import some_of

_MOST_GUESSES = 1000
_TYPES = {
    Field.TYPE_INT64: int,
    Field.TYPE_BOOL: bool,
    Field.TYPE_STRING: str,
    Field.TYPE_ENUM: str,
}
_ADVICE = "It describes every tensor, so nothing can be read without it. Restore it from a copy."


def read_descriptor(record: Storage) -> tuple[ModelDef, list[str]]:
    """The descriptor, and warnings about it."""
    data = read_whole(record, limits.MAX_JSON_BYTES)
    # A damaged model.json is best explained as JSON.
    head = data[:HEAD_BYTES]
    is_json = not head.startswith(VERSION_TAG) and (
        looks_like_json(head) or names_modeldef_fields(head) or record.name.endswith(".json")
    )
    name = record.name
    descriptor, slips = _from_json(data, name) if is_json else (_from_binary(data, name), [])
    for field in ("main_module", "proto_version"):
        if not descriptor.HasField(field):
            raise DamagedError(f"{record.name} has no {field}", _ADVICE)
    if not 1 <= descriptor.proto_version <= PROTO_VERSION_NEWEST:
        raise UnsupportedError(
            f"{record.name} has protoVersion {descriptor.proto_version}",
            f"PyTorch wrote versions 1 to {PROTO_VERSION_NEWEST}. Restore the file from a copy.",
        )
    limits.require(len(descriptor.tensors), limits.MAX_TENSORS, "the number of tensors")
    ignored = f"{record.name} has fields that look misspelt, and are ignored: {some_of(slips)}"
    return descriptor, [ignored] if slips else []


def _from_binary(data: bytes, name: str) -> ModelDef:
    limits.require(len(data), limits.MAX_BINARY_DESCRIPTOR_BYTES, f"the size of {name}")
    try:
        return ModelDef.FromString(data)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(
            f"{name} is broken protobuf: it is truncated, corrupt or nested too deeply", _ADVICE
        ) from error


def _from_json(data: bytes, name: str) -> tuple[ModelDef, list[str]]:
    text = decode_text(data, name)
    values = sum(map(text.count, ",:[{"))
    limits.require(values, limits.MAX_JSON_VALUES, f"the number of values in {name}")
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise limits.exceeded(limits.MAX_MODULE_DEPTH, f"the nesting of {name}") from None
    except MemoryError:
        raise LimitError(f"{name} does not fit in memory", "Free some, and try again.") from None
    except ValueError as error:
        raise DamagedError(f"{name} is broken JSON: {error}", _ADVICE) from error
    _check_outline(document, name)
    with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):
        return ModelDef(**_arguments(document, ModelDef.DESCRIPTOR)), []
    from google.protobuf import json_format

    try:
        # The old loader ignored unknown fields too.
        descriptor = json_format.ParseDict(
            document,
            ModelDef(),
            ignore_unknown_fields=True,
            max_recursion_depth=limits.MAX_MODULE_DEPTH + 8,
        )
    except (json_format.ParseError, TypeError, ValueError, OverflowError, SystemError) as error:
        # The library repeats its prefix for each level of the tree.
        fault = str(error).rpartition("Failed to parse ")[2].rstrip(".")[:300]
        raise DamagedError(f"{name} is no valid ModelDef: {fault}", _ADVICE) from error
    return descriptor, list(dict.fromkeys(_misspelt(document)))


def _arguments(document: Any, schema: Any) -> dict[str, Any]:
    """A message's fields, from JSON as torch writes it. All else raises, and is left to
    `json_format`, which is several times slower."""
    fields, arguments = _fields(schema), {}
    for key, value in document.items():
        name, is_list, kind = fields[key]
        if is_list != (type(value) is list):
            raise TypeError(key)
        arguments[name] = [_value(item, kind) for item in value] if is_list else _value(value, kind)
    return arguments


def _value(value: Any, kind: Any) -> Any:
    if type(value) is kind:
        return value
    return int(value) if kind is int and value.isdecimal() else _arguments(value, kind)


@cache
def _fields(schema: Any) -> dict[str, tuple[str, bool, Any]]:
    """By its name in JSON: each field's name, whether it repeats, and its type or schema."""
    return {
        x.json_name: (x.name, x.default_value == [], x.message_type or _TYPES.get(x.type))
        for x in schema.fields
    }


def _misspelt(document: Any) -> Iterator[str]:
    """The unknown keys that resemble a field which their object lacks."""
    pending: list[tuple[Any, Any]] = [(document, ModelDef.DESCRIPTOR)]
    guesses = _MOST_GUESSES
    while pending:
        value, schema = pending.pop()
        if isinstance(value, list):
            pending += ((item, schema) for item in value)
        for key, item in value.items() if isinstance(value, dict) else ():
            if field := schema.fields_by_camelcase_name.get(key) or schema.fields_by_name.get(key):
                pending += [(item, field.message_type)] if field.message_type else []
            elif (guesses := guesses - 1) >= 0:
                from difflib import get_close_matches

                absent = (x for x in schema.fields if not value.keys() & {x.name, x.camelcase_name})
                if get_close_matches(key[:80].lower(), [x.name for x in absent], cutoff=0.7):
                    yield key


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated[:80]!r} appears twice in one object")
    return fields


def _check_outline(document: Any, name: str) -> None:
    """Refuse what is no ModelDef or is past a limit, before the slow conversion to a message."""
    fields = document if isinstance(document, dict) else {}
    if not fields.keys() & {"mainModule", "main_module", "protoVersion", "proto_version"}:
        tfjs = "modelTopology" in fields or "weightsManifest" in fields
        raise UnknownFormatError(
            f"{name} is {'a TensorFlow.js model' if tfjs else 'JSON'}, not a PyTorch ModelDef",
            "Give the file that torch.jit.save wrote, or the model.json from inside it.",
        )
    limits.require(len(_items(fields, "tensors")), limits.MAX_TENSORS, "the number of tensors")
    level = [fields.get("mainModule", fields.get("main_module"))]
    depth = modules = members = 0
    while level:
        modules += len(level)
        members += sum(len(_items(m, "parameters")) + len(_items(m, "attributes")) for m in level)
        check_tree_size(depth, modules, members)
        level = [child for module in level for child in _items(module, "submodules")]
        depth += 1


def _items(message: Any, field: str) -> list[Any]:
    value = message.get(field) if isinstance(message, dict) else None
    return value if isinstance(value, list) else []


def text_of(field: str | bytes) -> str:
    """A string field. For proto2, the library hands over bytes where they are not UTF-8."""
    if isinstance(field, bytes):
        raise DamagedError(f"the descriptor's text {field[:80]!r} is not UTF-8", _ADVICE)
    return field
