"""Whether an attribute's value is what its type says."""

from modelconv.model import Tensor, Value
from modelconv.readers.damage import damaged

_KINDS: dict[str, type] = {
    "Tensor": Tensor,
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "List": list,
    "Tuple": tuple,
    "Dict": dict,
}


def check_kind(value: Value, type_text: str, key: str) -> None:
    """Compare the type's outermost kind, which damage seldom leaves right."""
    if not isinstance(value, _KINDS.get(type_text.partition("[")[0], object)):
        raise damaged(f"attribute {key} holds a value that is no {type_text[:80]}")
