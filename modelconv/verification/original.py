"""What the source computes on the examples, by the evaluator and never by generated code."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from modelconv import script
from modelconv.errors import ModelConvError, OptionError
from modelconv.model import Model
from modelconv.runtime.examples import (
    Example,
    Question,
    examples,
    needs_arguments,
    what_the_code_shows,
)
from modelconv.runtime.running import Run, reason, run
from modelconv.runtime.searching import find_inputs
from modelconv.runtime.values import has_nan, is_same, tensors
from modelconv.runtime.watched import Watched
from modelconv.script.inputs.entry import entered_by
from modelconv.script.ir import tree, walk
from modelconv.verification.state import Writes, members_of

# The calls after the first: on the same values, and then on others.
_LATER_SEEDS = (0, 1, 2)
_MODES = ("train", "training", "use_input_stats")


@dataclass(frozen=True)
class Outcome:
    """Calls in a row from the saved state, up to one that fails."""

    examples: list[Example]
    runs: list[Run]
    # The parts of the state that have been written to, after each call.
    states: list[dict[str, Any]]
    # The operators of the first call, and the answers that `is_contiguous()` gave in it.
    operators: tuple[str, ...]
    contiguity: tuple[bool, ...]
    # The sides of the branches that it took, and whether values may have decided any, or a size.
    sides: frozenset[tuple[int, bool]]
    reads_values: bool

    @property
    def example(self) -> Example:
        return self.examples[0]

    @property
    def result(self) -> Any:
        return self.runs[0].result

    @property
    def changed_arguments(self) -> tuple[str, ...]:
        given = zip(
            self.example.names, self.runs[0].arguments, self.example.arguments(), strict=True
        )
        return tuple(name for name, after, before in given if not is_same(after, tensors(before)))


class Subject:
    """The source, with the method to run as its `forward`."""

    def __init__(self, model: Model, method: str | None) -> None:
        self.model, self.method = model, method or "forward"
        self.whole_program = script.upgrade(model)
        self.program = entered_by(self.whole_program, method)
        # The texts for `--input` that a search gave, with fewer dynamic axes each.
        self.found: Sequence[tuple[str, ...]] = ()

    def examples(self, question: Question) -> list[list[Example]]:
        texts = question.texts
        if not question.has_inputs and needs_arguments(self.program):
            self.found = find_inputs(self.program)
            texts = self.found[-1]
        return examples(self.program, texts, question.example_inputs)

    def follows_its_mode(self) -> bool:
        """Whether the code reads `training`, and no call has a fixed mode.

        A traced call has one. The layer that replaces it follows `train()` on purpose.
        """
        nodes = [*walk.nodes(self.program)]
        calls = (x for x in nodes if isinstance(x, tree.Call))
        modes = (x[name] for x in calls for name in _MODES if name in x.schema.positions)
        reads = (x for x in nodes if isinstance(x, tree.GetAttr) and x.name == "training")
        return any(reads) and not any(isinstance(x, tree.Const) for x in modes)


class Original(Subject):
    """The source, and its `outcome` on the first example that it runs on.

    `likely` are texts to try before a search. Unless `several_calls` is set, only a model that
    writes to its state is called again.
    """

    # The mode to run in, if not the saved one.
    training: bool | None = None

    def __init__(
        self,
        model: Model,
        question: Question,
        likely: Sequence[str] = (),
        several_calls: bool = False,
    ) -> None:
        super().__init__(model, question.method)
        self._several_calls = several_calls
        if likely and not question.has_inputs:
            with contextlib.suppress(OptionError):
                self.use(likely)
                return
        self.outcome = self._first_that_runs(self.examples(question))

    def use(self, choice: Sequence[str] | Example) -> None:
        self.outcome = self._first_that_runs(
            [[choice]] if isinstance(choice, Example) else examples(self.program, choice, None)
        )

    def run(self, example: Example, then: Example | None = None) -> Outcome | Exception:
        """Call a fresh source. `then` is one more call, to show state that depends on a size."""
        source, arguments = Watched(self.program), example.arguments()
        if example.distortion != (1, 0):  # A loop may never end on such values.
            source.budget = source.spent + 100 * (len(self.outcome.operators) + 1000)
        if self.training is not None:
            source.train(self.training)
        self.keys = [*members_of(source)]
        writes = Writes(partial(members_of, source))
        try:
            first = run(source, arguments)
        except ModelConvError:
            raise
        except Exception as error:
            return error
        path = tuple(source.operators), tuple(source.contiguity), frozenset(source.sides)
        outcome = Outcome([example], [first], [writes.so_far()], *path, source.reads_values)
        later = [replace(example, seed=seed) for seed in _LATER_SEEDS] + ([then] if then else [])
        for other in later if outcome.states[0] or (self._several_calls and not then) else ():
            try:
                done = run(source, other.arguments())
            except Exception:
                break
            outcome.examples.append(other)
            outcome.runs.append(done)
            outcome.states.append(writes.so_far())
        return outcome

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
