"""The search for a working input, with torch to say which inputs really work."""

from __future__ import annotations

import copy
import re
import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from modelconv.errors import OptionError
from modelconv.runtime.examples import examples, how_to_give_inputs
from modelconv.runtime.running import Arguments, Runnable, reason, run
from modelconv.script.inputs.search import OutOfTime, Search, Trial, axis_names
from modelconv.script.inputs.signature import Inputs, as_options
from modelconv.script.ir.tree import Program
from modelconv.text import counted, printable, some_of

SECONDS = 60
_MOST_STEPS = 3_000_000
_ABOUT_DTYPES = re.compile(r"dtype|scalar type|\b(Long|Float|Double|Bool|Byte)(Tensor)?\b")


@dataclass(frozen=True)
class Found:
    """Texts for `--input`: with every free axis dynamic, with the batch alone, and with none."""

    choices: tuple[tuple[str, ...], ...]

    @property
    def fixed(self) -> tuple[str, ...]:
        return self.choices[-1]


def find_inputs(program: Program, module: torch.nn.Module) -> Found:
    """Inputs on which `module`, which `program` is the code of, runs."""
    search = Search(program, _MOST_STEPS, SECONDS)
    judge = _Judge(search, module)
    search.judge = judge.after_dry_run
    if (inputs := search.find()) is None:  # The dry runs may be mistaken.
        search.tried.clear()
        search.judge = judge.real_run
        inputs = search.find()
    if inputs is None:
        raise _nothing_found(search, judge)
    typed = search.typed(inputs)
    search.deadline = time.monotonic() + SECONDS
    names = axis_names(inputs, search.free_axes(inputs))
    batch = {group: name for group, name in names.items() if name == "batch"}
    texts = (search.signature.texts(typed, chosen) for chosen in (names, batch, {}))
    return Found(tuple(dict.fromkeys(texts)))


class _Steps(TorchFunctionMode):
    """Counts the operators that have run, and ends a run at the deadline."""

    def __init__(self, deadline: float) -> None:
        self.count, self._deadline = 0, deadline

    def __torch_function__(
        self, function: Runnable, _: object, arguments: Arguments = (), named: Any = None
    ) -> object:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        self.count += 1
        return function(*arguments, **(named or {}))


class _Judge:
    def __init__(self, search: Search, module: torch.nn.Module) -> None:
        self._search, self._module = search, module
        self._trials: dict[Inputs, Trial] = {}
        # How far the best run came, its inputs, and why it failed.
        self.furthest: tuple[int, tuple[str, ...], str] | None = None

    def after_dry_run(self, inputs: Inputs) -> Trial:
        dry = self._search.dry_trial(inputs)
        return self.real_run(inputs) if dry.fits else dry

    def real_run(self, inputs: Inputs) -> Trial:
        if inputs not in self._trials:
            self._trials[inputs] = self._run(
                self._search.signature.texts(self._search.typed(inputs))
            )
        return self._trials[inputs]

    def _run(self, texts: tuple[str, ...]) -> Trial:
        failures = []
        for example in examples(self._search.program, texts, None)[0]:
            arguments, module = example.arguments(), copy.deepcopy(self._module)
            steps = _Steps(self._search.deadline)
            try:
                with steps:
                    run(module, arguments)
                return Trial(True)
            except OutOfTime:
                raise
            except Exception as error:
                failures.append((steps.count, texts, reason(error)))
        count, _, why = failure = max(failures)
        if self.furthest is None or count > self.furthest[0]:
            self.furthest = failure
        numbers = tuple(dict.fromkeys(map(int, re.findall(r"\d{1,7}", why))))
        trial = Trial(False, (1, count), numbers=numbers)
        return replace(trial, blames_dtype=bool(_ABOUT_DTYPES.search(why)))


def _nothing_found(search: Search, judge: _Judge) -> OptionError:
    if beyond := search.signature.beyond:
        why = f"no value can be made up for {some_of(beyond)}"
    else:
        limit = f" in {SECONDS} seconds" if time.monotonic() > search.deadline else ""
        ranks = sorted({len(guess.shape) for inputs in search.tried for guess in inputs})
        why = f"none of {counted(len(search.tried), 'input')} that were tried{limit} works"
        why += f", with {ranks[0]} to {ranks[-1]} axes" if len(ranks) > 1 else ""
    if judge.furthest:
        _, texts, failure = judge.furthest
        why += f". It came furthest on {as_options(texts)}: {failure}"
    return OptionError(
        printable(f"--input is missing, and {why}"), how_to_give_inputs(search.program)
    )
