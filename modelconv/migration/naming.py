"""The name of each output. No two sources share one, and a name once given stays."""

import itertools
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from modelconv.api.formats import Format
from modelconv.migration.journal import Claim

# The end of `acc0.9841` is no suffix.
_SUFFIX = re.compile(r"(?<=[^/.])\.[A-Za-z][A-Za-z0-9_]*\Z")


def ancestors(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name).rstrip("/"):
        yield name


def folded(name: str) -> str:
    """One text for all the names that a disk of macOS or Windows may take for one."""
    return unicodedata.normalize("NFD", name).casefold()


def name_outputs(
    models: Collection[str], copies: Iterable[str], to: Format, owners: Mapping[str, Claim]
) -> dict[str, str]:
    """Source -> output. `owners` has the names that earlier runs gave out."""
    outputs = {name: name for name in copies}
    if to.name == "torchscript":  # programs load these by name
        return outputs | {name: name for name in models}
    waiting = set(models)
    folders = {folder for name in (*waiting, *outputs, *owners) for folder in ancestors(name)}
    for output, claim in owners.items():
        is_free = output not in folders and outputs.get(output) != output
        if claim.source in waiting and claim.to == to.name and is_free:
            outputs[claim.source] = output
            waiting.remove(claim.source)

    kept = (x for name in set(models) - waiting for x in to.companions(outputs[name]))
    taken = {folded(name) for name in (*outputs.values(), *folders, *kept)}
    owner_of = {folded(output): claim.source for output, claim in owners.items()}
    preferred = {name: _SUFFIX.sub("", name) + to.suffix for name in waiting}
    demand = Counter(map(folded, preferred.values()))
    # A file that has the right suffix already has the first right to its name.
    for name in sorted(waiting, key=lambda name: (preferred[name] != name, name)):
        is_uncontested = preferred[name] == name or demand[folded(preferred[name])] == 1
        candidates = itertools.chain(
            [preferred[name]] if is_uncontested else [],
            [name + to.suffix],
            (f"{name}.{number}{to.suffix}" for number in itertools.count(2)),
        )
        for candidate in candidates:
            keys = [folded(each) for each in (candidate, *to.companions(candidate))]
            if all(key not in taken and owner_of.get(key, name) == name for key in keys):
                outputs[name] = candidate
                taken.update(keys)
                break
    return outputs
