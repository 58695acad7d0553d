"""The code of a model. Its parts are imported on use, since weights alone need none of them."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from modelconv.errors import CodeError, LimitError, ModelConvError
from modelconv.model import Model, Source, Tensor

if TYPE_CHECKING:
    from modelconv.script.ir.tree import Program

_CONSTANT = r"CONSTANTS(?<!\wCONSTANTS)\.c([0-9]{1,12})\b"


def upgrade(model: Model) -> Program:
    """The model's code: checked, typed, and stated in today's operators. It is not run."""
    from modelconv.script.frontend.refusals import WEIGHTS_ADVICE
    from modelconv.script.pipeline import stages

    if model.code_refusal:
        raise CodeError(f"the model's code is refused: {model.code_refusal}", WEIGHTS_ADVICE)
    try:
        return deque(stages(model), maxlen=1)[0][1]
    except RecursionError:
        raise LimitError("the code's calls are nested too deeply", WEIGHTS_ADVICE) from None


def fixed_size_warnings(program: Program) -> tuple[str, ...]:
    """One for each size of its example that a trace has written into the code."""
    from modelconv.script.inputs import fixed_sizes

    return fixed_sizes.warnings_for(program)


def library_notes(program: Program) -> tuple[str, ...]:
    """One for each library whose operators the code calls because the user allowed them."""
    from modelconv.script.ir import tree, walk

    calls = (x for x in walk.nodes(program) if isinstance(x, tree.Call) and x.schema.foreign)
    names = sorted({call.schema.name.partition("::")[0] for call in calls})
    return tuple(f"it calls operators of {x}: load their library before the model" for x in names)


def sources(model: Model) -> dict[str, str]:
    """The code as it was saved, by record. Modules that share a record name share an entry."""
    texts: dict[str, str] = {}
    for source in _sources(model):
        texts[source.name] = texts.get(source.name, "") + source.read()
    return texts


def signatures(model: Model) -> dict[tuple[str, ...], list[str]]:
    """The methods of each module that has any, as `forward(x: Tensor) -> Tensor`."""
    from modelconv.script.frontend.archive import Archive

    archive = Archive(model)
    found = {path: archive.signatures(module) for path, module in model.root.walk()}
    return {path: methods for path, methods in found.items() if methods}


def has_code(model: Model) -> bool:
    try:
        return any("def " in source.read() for source in _sources(model))
    except ModelConvError:
        return True


def trace_constants(model: Model) -> dict[int, Tensor]:
    """The tensors that the code names as `CONSTANTS.cN`, as far as it can be read."""
    named: set[int] = set()
    for source in _sources(model):
        with suppress(ModelConvError):
            text = ast.unparse(source.restated) if source.restated else source.read()
            named.update(map(int, re.findall(_CONSTANT, text)))
    return {index: model.constants[index] for index in sorted(named) if index in model.constants}


def _sources(model: Model) -> Iterator[Source]:
    yield from (module.code for _, module in model.root.walk() if module.code)
    yield from model.libraries.values()
