"""The search for a working input, with torch to say which inputs really work."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from functools import cache

from modelconv.errors import OptionError
from modelconv.runtime.examples import examples, how_to_give_inputs
from modelconv.runtime.running import reason, run
from modelconv.runtime.watched import Watched
from modelconv.script.inputs.search import OutOfTime, Search, Trial, axis_names
from modelconv.script.inputs.signature import Inputs, as_options
from modelconv.script.ir.tree import Program
from modelconv.text import counted, printable, some_of

SECONDS = 60
_MOST_STEPS = 3_000_000
_ABOUT_DTYPES = re.compile(r"dtype|scalar type|\b(Long|Float|Double|Bool|Byte)(Tensor)?\b")


def find_inputs(program: Program) -> tuple[tuple[str, ...], ...]:
    """Texts for `--input`: with every free axis dynamic, with the batch alone, and with none."""
    search = Search(program, _MOST_STEPS, SECONDS)
    judge = _Judge(search)
    search.judge = judge.after_dry_run
    if (inputs := search.find()) is None:  # The dry runs may be mistaken.
        earlier, search.tried, search.judge = search.tried, {}, judge.real_run
        if (inputs := search.find()) is None:
            search.tried |= earlier
            raise _nothing_found(search, judge)
    typed = search.typed(inputs)
    search.deadline = time.monotonic() + SECONDS
    names = axis_names(inputs, search.free_axes(inputs))
    batch = {group: name for group, name in names.items() if name == "batch"}
    texts = (search.signature.texts(typed, chosen) for chosen in (names, batch, {}))
    return tuple(dict.fromkeys(texts))


class _Judge:
    def __init__(self, search: Search) -> None:
        self._search = search
        self.real_run = cache(self._run)
        # How far the best run came, its inputs, and why it failed.
        self.furthest: tuple[int, tuple[str, ...], str] | None = None

    def after_dry_run(self, inputs: Inputs) -> Trial:
        dry = self._search.dry_trial(inputs)
        return self.real_run(inputs) if dry.fits else dry

    def _run(self, inputs: Inputs) -> Trial:
        texts, failures = self._search.signature.texts(self._search.typed(inputs)), []
        for example in examples(self._search.program, texts, None)[0]:
            source = Watched(self._search.program, self._search.deadline)
            try:
                run(source, example.arguments())
                return Trial(True)
            except OutOfTime:
                raise
            except Exception as error:
                failures.append((len(source.operators), texts, reason(error)))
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
