"""The source as a module that runs, and what it computes on the examples."""

from __future__ import annotations

import contextlib
import copy
import inspect
import typing
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from modelconv.graphs.names import SafeNames
from modelconv.verification.state import Writes, is_same, state
from modelconv.runtime.memory import instantiate
from modelconv.runtime.running import Arguments, Path, Runnable, reason, run
from modelconv.runtime.searching import Found, find_inputs
from modelconv.runtime.values import map_leaves, spell, tensors
from modelconv.script.inputs.entry import entered_by
from modelconv.writers.options import Written

# The calls after the first: on the same values, and then on others.
_LATER_SEEDS = (0, 1, 2)
_FILLINGS = (0.0, 3.0, 2e9, -2e9)


@dataclass(frozen=True)
class Outcome:
    """What a call of the model, in its saved state, gives and does."""

    example: Example
    result: object
    is_random: bool
    changed_arguments: tuple[str, ...]
    path: Path
    # If it writes to its state: the next calls with their results, up to one that fails.
    later: tuple[tuple[Example, object], ...]
    # The parts of its state that have been written to, after each call.
    states: tuple[dict[str, object], ...]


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

    def use(self, choice: Sequence[str] | Example) -> None:
        self.outcome = self._first_that_runs(
            [[choice]] if isinstance(choice, Example) else examples(self.program, choice, None)
        )

    def run(self, example: Example, then: Example | None = None) -> Outcome | Exception:
        """`then` is a last call at other sizes, which shows state that follows a size."""
        arguments, module = example.arguments(), copy.deepcopy(self.module)
        writes = Writes(module)
        try:
            with Path() as path:
                result, is_random = run(module, arguments)
        except Exception as error:
            return error
        given = zip(example.names, arguments, example.arguments(), strict=True)
        changed = tuple(name for name, after, before in given if not is_same(after, before))
        states, later = [writes.so_far()], []
        with contextlib.suppress(Exception):
            for seed in _LATER_SEEDS if states[0] else ():
                other = replace(example, seed=seed)
                later.append((other, run(module, other.arguments())[0]))
                states.append(writes.so_far())
            if then and later:
                later.append((then, run(module, then.arguments())[0]))
        return Outcome(example, result, is_random, changed, path, tuple(later), tuple(states))

    def matter(self, outcome: Outcome, names: Sequence[str]) -> list[str]:
        """Of these parts of the state, those that may decide the result of a later call.

        A part that has settled is a cache. A tensor may also be a record that nothing reads.
        """
        last, earlier = outcome.states[-1], outcome.states[:-1]
        moving = [x for x in names if not all(is_same(y.get(x), last[x]) for y in earlier)]
        alike = [x for x in moving if spell(earlier[-1].get(x)) == spell(last[x])]
        records = [x for x in alike if isinstance(last[x], torch.Tensor)]
        if records:
            usual = self._after_filling(outcome.example, (), 0, names)
            spoiled = (self._after_filling(outcome.example, records, x, names) for x in _FILLINGS)
            if usual is None or not all(is_same(x, usual) for x in spoiled):
                records = []
        return [name for name in moving if name not in records]

    def _after_filling(
        self, example: Example, filled: Sequence[str], value: float, ignored: Sequence[str]
    ) -> object:
        """The result and the state of a call, after one whose tensors have been overwritten."""
        module = copy.deepcopy(self.module)
        writes = Writes(module)
        try:
            run(module, replace(example, seed=1).arguments())
            parts = state(module)
            for tensor in tensors([parts.get(name) for name in filled]):
                tensor.detach().copy_(torch.tensor(value))
            result = run(module, example.arguments())[0]
        except Exception:
            return None
        return result, {name: x for name, x in writes.so_far().items() if name not in ignored}

    def _first_that_runs(self, candidates: list[list[Example]]) -> Outcome:
        failures: list[tuple[Example, Exception]] = []
        for alike in candidates:
            outcomes = []
            for example in alike:
                if isinstance(outcome := self.run(example), Exception):
                    failures.append((example, outcome))
                elif has_nan(outcome.result):  # NaN would agree with NaN, and prove little.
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


def has_nan(result: object) -> bool:
    floats = (x for x in tensors(result) if x.is_floating_point() and not x.is_sparse)
    return any(tensor.isnan().any() for tensor in floats)
