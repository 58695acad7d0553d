"""What OLD holds: models, each with the files that make it up, and other things."""

from __future__ import annotations

import posixpath
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

from modelconv import remote
from modelconv.migration.journal import JOURNAL_NAME
from modelconv.migration.lock import LOCK_NAME
from modelconv.migration.naming import ancestors
from modelconv.migration.store import Entry, Node, digest
from modelconv.readers import Identity, Kind

_OWN_NAMES = (JOURNAL_NAME, LOCK_NAME, remote.TEMPORARY_PREFIX)


class Role(Enum):
    MODEL = auto()
    OTHER = auto()
    LINK = auto()
    SPECIAL = auto()
    UNREADABLE = auto()


_ROLE_OF_NODE = {
    Node.LINK: (Role.LINK, "a link to a folder or to nothing, which is not followed"),
    Node.SPECIAL: (Role.SPECIAL, "not a regular file"),
}


@dataclass(frozen=True, slots=True)
class Item:
    """One thing to report on. Its name is that of a file, or of an unzipped archive's folder."""

    name: str
    role: Role
    files: tuple[str, ...] = ()
    stamp: str = ""
    description: str = ""


def combined_stamp(files: Sequence[str], stamps: Mapping[str, str | None]) -> str:
    if len(files) == 1:
        return stamps[files[0]] or ""
    return digest({name: stamps[name] or "" for name in files}) if files else ""


@dataclass(frozen=True)
class Selection:
    """A pattern fits a file if it fits the path or the last name of it or of a folder above."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __contains__(self, name: str) -> bool:
        if name.partition("/")[0] in _OWN_NAMES:  # OLD can be the NEW of an earlier migration
            return False
        return (not self.include or _fits(name, self.include)) and not _fits(name, self.exclude)


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(
        fnmatchcase(text, pattern.removeprefix("./").rstrip("/"))
        for pattern in patterns
        for path in (name, *ancestors(name))
        for text in (path, posixpath.basename(path))
    )


def group(
    listing: Mapping[str, Entry], identities: Mapping[str, Identity | str], selection: Selection
) -> dict[str, Item]:
    """`identities` covers the selected files. A text there says why one could not be read."""
    files = sorted(name for name, entry in listing.items() if entry.node is Node.FILE)
    stamps = {name: listing[name].stamp for name in files}
    kinds = {name: found.kind for name, found in identities.items() if isinstance(found, Identity)}
    items: dict[str, Item] = {}
    grouped: set[str] = set()
    for descriptor in (name for name, kind in kinds.items() if kind is Kind.DESCRIPTOR):
        name, members = _with_records(descriptor, files, listing)
        items[name] = Item(name, Role.MODEL, members, combined_stamp(members, stamps))
        # A zip of records can be a whole model too, and then it is also converted by itself.
        grouped.update(member for member in members if kinds.get(member) is not Kind.MODEL)
        if name != descriptor:
            grouped.update(members)

    for name, entry in listing.items():
        if name in grouped or name not in selection or entry.node is Node.EMPTY_FOLDER:
            continue
        found = identities.get(name, entry.stamp)
        if entry.node in _ROLE_OF_NODE:
            role, description = _ROLE_OF_NODE[entry.node]
            members = (name,) if role is Role.LINK else ()
            items[name] = Item(name, role, members, entry.stamp, description)
        elif isinstance(found, str):
            items[name] = Item(name, Role.UNREADABLE, description=found)
        else:
            role = Role.OTHER if found.kind is Kind.OTHER else Role.MODEL
            items[name] = Item(name, role, (name,), entry.stamp, found.description)
    return dict(sorted(items.items()))


def _with_records(
    descriptor: str, files: list[str], listing: Mapping[str, Entry]
) -> tuple[str, tuple[str, ...]]:
    """The name of a bare descriptor's model, and all its files."""
    folder, base = posixpath.split(descriptor)
    beside = (posixpath.join(folder, name) for name in remote.RECORD_FILES)
    zipped = posixpath.splitext(descriptor)[0] + ".zip"
    members = [descriptor]
    for name in (zipped, *beside):
        if name != descriptor and name in listing and listing[name].node is Node.FILE:
            members.append(name)
    for name in remote.RECORD_FOLDERS:
        members += _below(posixpath.join(folder, name), files)
    is_unzipped = folder and base == "model.json" and len(_below(folder, files)) == len(members)
    return folder if is_unzipped else descriptor, tuple(members)


def _below(folder: str, files: list[str]) -> list[str]:
    # "0" is the character after "/".
    return files[bisect_left(files, folder + "/") : bisect_left(files, folder + "0")]
