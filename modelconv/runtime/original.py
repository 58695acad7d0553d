"""The source as a module that runs, and what it computes on the examples."""

from __future__ import annotations

import contextlib
import copy
import inspect
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from modelconv import script
from modelconv.decompiler.generate import generate
from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.runtime.build import restore
from modelconv.runtime.examples import (
    Example,
    Question,
    examples,
    needs_arguments,
    what_the_code_shows,
)
from modelconv.runtime.export_names import SafeNames
from modelconv.runtime.memory import instantiate
from modelconv.runtime.running import Arguments, ContiguityTests, Runnable, reason, run
from modelconv.runtime.searching import Found, find_inputs
from modelconv.runtime.values import differences, map_leaves, tensors
from modelconv.script.clues.entry import entered_by
from modelconv.writers.options import Written

_MODULE_INTERNALS = frozenset({*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"})


@dataclass(frozen=True)
class Outcome:
    """What a call of the model, in its saved state, gives and does."""

    example: Example
    result: object
    is_random: bool
    # The members and the arguments that it writes to.
    changed_members: tuple[str, ...]
    changed_arguments: tuple[str, ...]
    contiguity: tuple[bool, ...]
    # If it changes a member: what the same call gives next, unless that call fails.
    later_results: tuple[object, ...] = ()


class Subject:
    """The source, with the method to run as its `forward`."""

    def __init__(self, model: Model, method: str | None) -> None:
        self._model = restore(model)
        self.method = method or "forward"
        self.whole_program = script.upgrade(self._model)
        self.program = entered_by(self.whole_program, method)
        # What the search gave, if there was one.
        self.found: Found | None = None

    @cached_property
    def _built(self) -> tuple[torch.nn.Module, Written]:
        names = SafeNames(self._model)
        generated = generate(names.model, names.program(self.program))
        module = instantiate(generated)
        use_plain_tuples(module)
        changes = (*generated.changes, *names.changes())
        return module, Written(changes, generated.warnings)

    @property
    def module(self) -> torch.nn.Module:
        """It is never run, so it keeps the saved state."""
        return self._built[0]

    @property
    def written(self) -> Written:
        return self._built[1]

    def examples(self, question: Question) -> list[list[Example]]:
        texts = question.texts
        if not texts and question.example_inputs is None and needs_arguments(self.program):
            self.found = find_inputs(self.program, self.module)
            texts = self.found.fixed
        return examples(self.program, texts, question.example_inputs)


class Original(Subject):
    """The source, and its `outcome` on the first example that it runs on."""

    def __init__(self, model: Model, question: Question) -> None:
        super().__init__(model, question.method)
        self.outcome = self._first_that_runs(self.examples(question))

    def use(self, texts: Sequence[str]) -> None:
        self.outcome = self._first_that_runs(examples(self.program, texts, None))

    def run(self, example: Example) -> Outcome | Exception:
        arguments, module = example.arguments(), copy.deepcopy(self.module)
        try:
            with ContiguityTests() as tests:
                result, is_random = run(module, arguments)
        except Exception as error:
            return error
        members = _changed(_members(module), _members(self.module))
        given = [dict(zip(example.names, x, strict=True)) for x in (arguments, example.arguments())]
        later: list[object] = []
        if members:
            with contextlib.suppress(Exception):
                later.append(run(module, example.arguments())[0])
        return Outcome(
            example,
            result,
            is_random,
            members,
            _changed(*given),
            tuple(tests.answers),
            tuple(later),
        )

    def _first_that_runs(self, candidates: list[list[Example]]) -> Outcome:
        failures: list[tuple[Example, Exception]] = []
        for alike in candidates:
            outcomes = []
            for example in alike:
                if isinstance(outcome := self.run(example), Exception):
                    failures.append((example, outcome))
                elif _has_nan(outcome):  # NaN would agree with NaN, and prove little.
                    outcomes.append(outcome)
                else:
                    return outcome
            if outcomes:
                return outcomes[0]
        example, error = failures[0]
        advice = what_the_code_shows(self.program)
        if example.sizes:
            name = list(example.sizes)[-1]
            advice = (
                f"Give a named axis a size that works, as {name}=32, or a number alone if the "
                f"model takes only one.\n{advice}"
            )
        raise OptionError(
            f"the model does not run on {example}: {reason(error)}", advice
        ) from error


def use_plain_tuples(module: torch.nn.Module) -> None:
    """Named tuples belong to the generated code, which an exported model has to do without."""
    named = partial(as_declared, module.forward)
    module.register_forward_pre_hook(lambda _, arguments: named(arguments), prepend=True)
    module.register_forward_hook(lambda _, __, result: map_leaves(lambda leaf: leaf, result))


def as_declared(method: Runnable, arguments: Arguments) -> Arguments:
    """The arguments, with named tuples where the method's signature has them."""
    hints = typing.get_type_hints(method)
    names = list(inspect.signature(method).parameters)
    declared = (_as_declared(x, hints.get(name)) for x, name in zip(arguments, names, strict=False))
    return (*declared, *arguments[len(names) :])


def _as_declared(value: Any, hint: Any) -> Any:
    inner = [item for item in typing.get_args(hint) if item is not type(None)]
    if isinstance(value, tuple) and hasattr(hint, "_fields"):
        return hint(*map(_as_declared, value, typing.get_type_hints(hint).values()))
    if type(None) in typing.get_args(hint) and typing.get_origin(hint) not in (tuple, list, dict):
        return _as_declared(value, inner[0])
    if isinstance(value, tuple) and len(inner) == len(value):
        return tuple(map(_as_declared, value, inner))
    if isinstance(value, list) and inner:
        value[:] = [_as_declared(item, inner[0]) for item in value]
    elif isinstance(value, dict) and inner:
        value.update({key: _as_declared(item, inner[-1]) for key, item in value.items()})
    return value


def _members(root: torch.nn.Module) -> dict[str, object]:
    members: dict[str, object] = {}
    for path, module in root.named_modules():
        plain = {k: x for k, x in vars(module).items() if k not in _MODULE_INTERNALS}
        own = {**plain, **module._parameters, **module._buffers}
        members |= {f"{path}.{name}" if path else name: value for name, value in own.items()}
    return members


def _changed(after: Mapping[str, object], before: Mapping[str, object]) -> tuple[str, ...]:
    return tuple(k for k in after if any(differences(after[k], before.get(k), k, tolerance=0)))


def _has_nan(outcome: Outcome) -> bool:
    floats = (x for x in tensors(outcome.result) if x.is_floating_point() and not x.is_sparse)
    return any(tensor.isnan().any() for tensor in floats)
