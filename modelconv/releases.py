"""The releases of PyTorch: ranges of them, and the one that a file's code is compiled for."""

from __future__ import annotations

from bisect import bisect
from functools import cache
from typing import NamedTuple, TypeAlias

Version: TypeAlias = tuple[int, int]

# Every release that could save TorchScript.
VERSIONS = (*((1, minor) for minor in range(14)), *((2, minor) for minor in range(16)))


@cache
def version(text: str) -> Version:
    """`(1, 10)` for "1.10" or "1.10.2"."""
    major, minor, *_ = text.split(".")
    return int(major), int(minor)


class Releases(NamedTuple):
    """A range with both of its ends."""

    first: Version
    last: Version

    @staticmethod
    @cache
    def of(text: str) -> Releases:
        """From "1.2", "1.0-1.4", or "1.5-" for all from 1.5 on."""
        first, dash, last = text.partition("-")
        return Releases(
            version(first), version(last or first) if last or not dash else VERSIONS[-1]
        )

    def __contains__(self, release: Version) -> bool:  # type: ignore[override]
        return self.first <= release <= self.last

    def shared_with(self, other: Releases) -> Releases | None:
        first, last = max(self.first, other.first), min(self.last, other.last)
        return Releases(first, last) if first <= last else None

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(f"{a}.{b}" for a, b in (self.first, self.last)))


class Release:
    """The release that code is compiled for: the last of those that may have written it."""

    def __init__(self, possible: Releases) -> None:
        self.possible = possible
        self.assumed = possible.last
        # The boundaries asked about that lie inside the range, so that the answer was a guess.
        self.straddled: set[Version] = set()

    def before(self, boundary: str | Version) -> bool:
        """Whether it is older than `boundary`. Every question about it comes down to this."""
        boundary = version(boundary) if isinstance(boundary, str) else boundary
        if self.possible.first < boundary <= self.possible.last:
            self.straddled.add(boundary)
        return self.assumed < boundary

    def within(self, releases: Releases) -> bool:
        following = VERSIONS[bisect(VERSIONS, releases.last) :][:1]
        return not self.before(releases.first) and all(map(self.before, following))
