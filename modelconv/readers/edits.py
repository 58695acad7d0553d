"""What a slip in editing an archive leaves: parts that belong to nothing, and reserved names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from modelconv import script
from modelconv.errors import ModelConvError
from modelconv.model import Model
from modelconv.readers.records import Records, plain_spelling
from modelconv.text import some_of

# A module keeps its own state under these names, so torch cannot load one with such a member.
_RESERVED = re.compile("training|forward|_modules|_parameters|_buffers|_initializing")
# Real models have a tensor named `_c`, and load.
_RESERVED_FOR_SUBMODULES = re.compile(
    f"{_RESERVED.pattern}|_c|_concrete_type|_(forward|backward|state_dict)(_pre)?_hooks"
)


def ownerless(what: str, names: Sequence[str]) -> list[str]:
    """A slip in words, if there are any such parts."""
    return [f"{what} that belong to nothing are left out: {some_of(names)}"] if names else []


def ownerless_records(records: Records, used: Iterable[str], *folders: str) -> list[str]:
    """The slip of unused records. Only torch's own names count, not an editor's backup."""
    found = {plain_spelling(key) for folder in folders for key in records.names(folder)}
    names = sorted(found.difference(map(plain_spelling, used)))
    return ownerless("records", [key for key in names if re.fullmatch(r"\w+/\d+|code/.*\.py", key)])


def with_slips(model: Model, slips: list[str], constants: Iterable[int], prefix: str) -> Model:
    """Warn of `slips`, of those of `constants` that no code names, and of records without code."""
    warnings = []
    with suppress(ModelConvError):  # this is told where the code is needed
        texts = script.sources(model)
        if unnamed := set(constants):
            unnamed -= script.trace_constants(model).keys()
        slips = [*ownerless("tensors", [f"{prefix}{index}" for index in sorted(unnamed)]), *slips]
        arenas = {module.code.name for _, module in model.root.walk() if module.code}
        if empty := [name for name, text in texts.items() if name in arenas and "def " not in text]:
            warnings.append(f"methods are missing, as there is no code in {some_of(empty)}")
    advice = "if the archive was edited, look for a misspelt or missing entry"
    warnings += (f"{slip}; {advice}" for slip in slips)
    return replace(model, warnings=(*model.warnings, *warnings), shows_a_slip=bool(slips))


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
