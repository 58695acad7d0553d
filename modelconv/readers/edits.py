"""What a slip in editing an archive leaves: parts that belong to nothing, and reserved names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from modelconv import script
from modelconv.errors import ModelConvError
from modelconv.model import Model
from modelconv.readers.records import Records, plain_spelling
from modelconv.text import some_of

LOOK_FOR_A_SLIP = "if the archive was edited, look for a misspelt or missing entry"
# A module keeps its own state under these names, so torch cannot load one with such a member.
_RESERVED = re.compile("training|forward|_modules|_parameters|_buffers|_initializing")
# Real models have a tensor named `_c`, and load.
_RESERVED_FOR_SUBMODULES = re.compile(
    f"{_RESERVED.pattern}|_c|_concrete_type|_(forward|backward|state_dict)(_pre)?_hooks"
)


def ownerless(what: str, names: Sequence[str]) -> list[str]:
    """A warning, if there are any such parts."""
    cause = f"{what} that belong to nothing are left out: {some_of(names)}"
    return [f"{cause}; {LOOK_FOR_A_SLIP}"] if names else []


def shows_a_slip(model: Model) -> bool:
    return any(LOOK_FOR_A_SLIP in warning for warning in model.warnings)


def ownerless_records(records: Records, used: Iterable[str], *folders: str) -> list[str]:
    """Only names that torch gives count, so that an editor's backup does not."""
    found = {plain_spelling(key) for folder in folders for key in records.names(folder)}
    names = sorted(found.difference(map(plain_spelling, used)))
    return ownerless("records", [key for key in names if re.fullmatch(r"\w+/\d+|code/.*\.py", key)])


def code_warnings(model: Model, constants: Iterable[int], prefix: str) -> list[str]:
    """Warnings of records without code, and of those of `constants` that no code names."""
    try:
        texts = script.sources(model)
    except ModelConvError:
        return []  # This is told where the code is needed.
    arenas = {module.code.name for _, module in model.root.walk() if module.code}
    empty = [name for name, text in texts.items() if name in arenas and "def " not in text]
    unnamed = set(constants)
    if unnamed:
        unnamed -= script.trace_constants(model).keys()
    warnings = ownerless("tensors", [f"{prefix}{index}" for index in sorted(unnamed)])
    if empty:
        warnings.append(f"methods are missing, as there is no code in {some_of(empty)}")
    return warnings


def with_checked_names(model: Model) -> Model:
    """Warn of reserved names, and refuse any code. A C++ checkpoint has none, and may use them."""
    reserved = list(_reserved_members(model))
    if not reserved:
        return model
    cause = f"torch keeps the name of {some_of(reserved)} for itself"
    warning = f"{cause}, so a torch.nn.Module with such a member may not load"
    refusal = f"{cause}; rename the member in the archive" if script.has_code(model) else ""
    return replace(
        model, warnings=(*model.warnings, warning), code_refusal=model.code_refusal or refusal
    )


def _reserved_members(model: Model) -> Iterator[str]:
    for path, module in model.root.walk():
        built = module.saved_state.members if module.saved_state else ()
        others = (*module.parameters, *module.buffers, *module.attributes, *built)
        names = (
            *filter(_RESERVED.fullmatch, others),
            *filter(_RESERVED_FOR_SUBMODULES.fullmatch, module.submodules),
        )
        yield from (".".join((*path, name)) for name in names)
