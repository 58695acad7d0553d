"""Fuzz one parser with atheris: python -m fuzz TARGET [libFuzzer's options]."""

import random
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["modelconv"], enable_loader_override=False):
    import modelconv.readers.datapkl
    import modelconv.readers.modeldef
    import modelconv.readers.pysyft.messages
    import modelconv.script.pipeline  # noqa: F401
    from fuzz.targets import TARGETS

FINDS = Path(__file__).parent / "finds"

_WORD = re.compile(rb'"[^"\n]*"|-?[0-9][\w.]*|\w+|\s+|.', re.DOTALL)
_AWKWARD_WORDS = b'-1 0 9223372036854775808 1e999 null None true [] {} () "" "\\ud800" self'.split()


def word_mutator(seeds: list[bytes]) -> Callable[[bytes, int, int], bytes]:
    """Most changes to the bytes of a text die in its parser. These mostly keep the syntax."""
    words = sorted({word for seed in seeds for word in _WORD.findall(seed) if len(word) > 1})
    lines = sorted({line for seed in seeds for line in seed.splitlines(keepends=True)})

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        chance = random.Random(seed)
        kind = chance.randrange(10)
        if kind == 0 or not data:
            return bytes(atheris.Mutate(data, max_size))
        parts = data.splitlines(keepends=True) if kind < 3 else _WORD.findall(data)
        places = [at for at, part in enumerate(parts) if re.match(rb'\s*[\w"-]', part)] or [0]
        at = chance.choice(places)
        own = [parts[place] for place in places]
        pool = chance.choice([lines, own, [b""]] if kind < 3 else [words, own, _AWKWARD_WORDS])
        parts[at] = chance.choice(pool) + (parts[at] if kind == 1 else b"")
        return b"".join(parts)[:max_size]

    return mutate


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    name, target = sys.argv[1], TARGETS[sys.argv[1]]
    seeds = list(target.seeds())
    # The corpus outlives the run, so that the next one goes on from it.
    corpus = Path(tempfile.gettempdir(), f"modelconv-fuzz-{name}")
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    (FINDS / name).mkdir(parents=True, exist_ok=True)
    options = ["-max_total_time=120", "-timeout=20", "-rss_limit_mb=1024"]
    options += [f"-artifact_prefix={FINDS / name}/", *sys.argv[2:]]
    mutator = {"custom_mutator": word_mutator(seeds)} if target.is_text else {}
    atheris.Setup([sys.argv[0], str(corpus), *options], target.run, **mutator)
    atheris.Fuzz()


main()
