"""The source as a module that runs, and what it computes on the examples."""

from __future__ import annotations

import contextlib
import copy
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from modelconv import script
from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.runtime.build import restore
from modelconv.runtime.examples import Example, examples, what_the_code_shows
from modelconv.runtime.export_names import SafeNames
from modelconv.runtime.memory import instantiate
from modelconv.runtime.running import Arguments, ContiguityTests, reason, run
from modelconv.runtime.values import differences, map_leaves, tensors
from modelconv.writers.python.generate import generate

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


class Original:
    """`module` is never run, so it keeps the saved state. `outcome` is that of the example."""

    def __init__(
        self, model: Model, texts: Sequence[str], example_inputs: Arguments | None
    ) -> None:
        model = restore(model)
        self.program = script.upgrade(model)
        candidates = examples(self.program, texts, example_inputs)
        names = SafeNames(model)
        generated = generate(names.model, names.program(self.program))
        self.module = instantiate(generated)
        changes = (*generated.written.changes, *names.changes())
        self.written = replace(generated.written, changes=changes)
        use_plain_tuples(self.module)
        self.outcome = self._first_that_runs(candidates)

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
    hints = typing.get_type_hints(module.forward)
    hints.pop("return", None)

    def named(_: object, arguments: Arguments) -> Arguments:
        return (*map(_as_declared, arguments, hints.values()), *arguments[len(hints) :])

    module.register_forward_pre_hook(named)
    module.register_forward_hook(lambda _, __, result: map_leaves(lambda leaf: leaf, result))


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
    return tuple(k for k in after if any(differences(after[k], before.get(k), k, exact=True)))


def _has_nan(outcome: Outcome) -> bool:
    floats = (x for x in tensors(outcome.result) if x.is_floating_point() and not x.is_sparse)
    return any(tensor.isnan().any() for tensor in floats)
