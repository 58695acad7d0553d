"""Which of a file's names may stand in the code as they are, and what the others become."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Container
from functools import lru_cache

from modelconv.script.ir.tree import EXCEPTIONS


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What `dir(nn.Module())` lists in the releases of torch that the code runs on.
MODULE_MEMBERS = words("""
    T_destination _apply _backward_hooks _backward_pre_hooks _buffers _call_impl
    _compiled_call_impl _forward_hooks _forward_hooks_always_called _forward_hooks_with_kwargs
    _forward_pre_hooks _forward_pre_hooks_with_kwargs _get_backward_hooks _get_backward_pre_hooks
    _get_name _is_full_backward_hook _load_from_state_dict _load_state_dict_post_hooks
    _load_state_dict_pre_hooks _maybe_warn_non_full_backward_hook _modules _named_members
    _non_persistent_buffers_set _parameters _register_load_state_dict_pre_hook
    _register_state_dict_hook _replicate_for_data_parallel _save_to_state_dict _slow_forward
    _state_dict_hooks _state_dict_pre_hooks _version _wrapped_call_impl add_module apply bfloat16
    buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr float
    forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
""")

# The imports and builtins that generated code relies on, which nothing may shadow.
GLOBALS = (
    words("""
    F NamedTuple Number OrderedDict PackedSequence Path RuntimeError Tensor abs all annotations any
    bin bool chr dict float getattr hex int isinstance len list load math max min nn object oct ord
    pack_padded_sequence pad_packed_sequence print range read round self setattr sorted str sum
    super torch tuple type warnings Any Enum bytes complex divmod property enumerate zip
""")
    | EXCEPTIONS
)
# What a trace calls a parameter that it has no name for.
INVENTED = re.compile(r"argument_\d+")
# How the typer marks a name such as `x1`.
_AUTHORS_DIGITS = re.compile(r"([A-Za-z]\w*\d)_(_\d+)?(\.\d*)*")
# The names that torch's own layers and functions left in the code.
_MEANINGLESS = words("argument input other output result ret self tensor x Y")


@lru_cache(maxsize=4096)
def is_identifier(name: str) -> bool:
    """Whether `self.NAME` means the member `name`. Python normalizes and mangles some names."""
    return (
        name.isidentifier()
        and name.isprintable()
        and not keyword.iskeyword(name)
        and not name.startswith("__")
        and unicodedata.is_normalized("NFKC", name)
    )


def identifier(name: str, fallback: str) -> str:
    """`name` if it is an identifier, and otherwise one that resembles it."""
    if is_identifier(name):
        return name
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    if keyword.iskeyword(name):
        return f"{name}_"
    return name if name.isidentifier() else f"{fallback}_{name}".rstrip("_")


def class_name(name: str) -> str:
    """`name` in CamelCase; empty if it does not start with a letter."""
    parts = re.findall(r"[A-Za-z0-9]+", name[:60])
    joined = "".join(part[0].upper() + part[1:] for part in parts)
    return joined if joined[:1].isalpha() and not keyword.iskeyword(joined) else ""


def unused(name: str, *taken: Container[str]) -> str:
    """`name`, with a number added if it is taken."""
    candidate, number = name, 1
    while any(candidate in names for names in taken):
        number += 1
        candidate = f"{name}_{number}" if name[-1].isdigit() else f"{name}{number}"
    return candidate


@lru_cache(maxsize=4096)
def stem(name: str) -> str:
    """The name that the author chose, without the compiler's number; empty if there is none."""
    if numbered := _AUTHORS_DIGITS.fullmatch(name):
        return numbered[1]
    found = "" if name.startswith("_") else re.sub(r"[._\d]+$", "", name)
    return "" if found in _MEANINGLESS else found
