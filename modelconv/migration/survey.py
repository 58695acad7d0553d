"""What OLD holds: models, each with the files that make it up, and other things."""

import posixpath
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

from modelconv.migration.journal import JOURNAL_NAME
from modelconv.migration.naming import ancestors
from modelconv.migration.replacing import RECEIPTS
from modelconv.readers import Identity, Kind
from modelconv.readers.layout import JSON_DESCRIPTOR, PICKLED_ROOT
from modelconv.storage.lock import LOCK_NAME
from modelconv.storage.names import RECORD_FILES, RECORD_FOLDERS, TEMPORARY_PREFIX
from modelconv.storage.ownership import digest
from modelconv.storage.place import Info, Node

_OWN_NAMES = (JOURNAL_NAME, LOCK_NAME, RECEIPTS, TEMPORARY_PREFIX)
_PICKLED_FILES = ("constants.pkl", "version", "byteorder", "bytecode.pkl", "traced_inputs.pkl")
_PICKLED_FOLDERS = ("data", "constants", "code", "extra", ".data", "traced_inputs")


class Role(Enum):
    MODEL = auto()
    # TorchScript of 1.5 or later, where that is not to be converted.
    LATER = auto()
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

    def idle_includes(self, names: Collection[str]) -> list[str]:
        return [glob for glob in self.include if not any(_fits(name, [glob]) for name in names)]


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(
        fnmatchcase(text, pattern.removeprefix("./").rstrip("/"))
        for pattern in patterns
        for path in (name, *ancestors(name))
        for text in (path, posixpath.basename(path))
    )


def group(
    listing: Mapping[str, Info], identities: Mapping[str, Identity | str], selection: Selection
) -> dict[str, Item]:
    """`identities` covers the selected files. A text there says why one could not be read."""
    files = sorted(name for name, entry in listing.items() if entry.node is Node.FILE)
    stamps = {name: listing[name].stamp for name in files}
    kinds = {name: found.kind for name, found in identities.items() if isinstance(found, Identity)}
    items: dict[str, Item] = {}
    grouped: set[str] = set()
    for descriptor in (name for name, kind in kinds.items() if kind is Kind.DESCRIPTOR):
        item, parts = _model_of_parts(descriptor, files, stamps)
        items[item.name] = item
        # A zip of records can be a whole model too, and then it is also converted by itself.
        is_folder = item.name != descriptor
        grouped.update(part for part in parts if is_folder or kinds.get(part) is not Kind.MODEL)

    for name, entry in listing.items():
        if name in grouped or name not in selection or entry.node is Node.FOLDER:
            continue
        found = identities.get(name, entry.stamp)
        if entry.node in _ROLE_OF_NODE:
            role, description = _ROLE_OF_NODE[entry.node]
            members = (name,) if role is Role.LINK else ()
            items[name] = Item(name, role, members, entry.stamp, description)
        elif isinstance(found, str):
            items[name] = Item(name, Role.UNREADABLE, description=found)
        else:
            role = {Kind.OTHER: Role.OTHER, Kind.LATER: Role.LATER}.get(found.kind, Role.MODEL)
            items[name] = Item(name, role, (name,), entry.stamp, found.description)
    return dict(sorted(items.items()))


def _model_of_parts(
    descriptor: str, files: list[str], stamps: Mapping[str, str]
) -> tuple[Item, Sequence[str]]:
    """The model that a descriptor heads, and the files that are nothing but its parts."""
    folder, base = posixpath.split(descriptor)
    stem = posixpath.splitext(descriptor)[0]

    def beside(names: Iterable[str], folders: Iterable[str]) -> list[str]:
        found = [path for name in names if (path := posixpath.join(folder, name)) in stamps]
        found += [path for name in folders for path in _below(posixpath.join(folder, name), files)]
        return [path for path in found if path != descriptor]

    # The reader looks in the zip, then in the descriptor's folder, then in that of its stem.
    zipped = beside([posixpath.basename(stem) + ".zip"], ())
    if base == PICKLED_ROOT:
        zipped, records = [], beside(_PICKLED_FILES, _PICKLED_FOLDERS)
    elif beside((), ["tensors"]) or (not zipped and beside(["attributes.pkl"], ["code"])):
        records = beside(RECORD_FILES, RECORD_FOLDERS)
    else:
        records = [] if zipped else _below(stem, files)
    parts = (descriptor, *(records or zipped))
    members = (descriptor, *records, *zipped)

    fills_folder = bool(folder) and len(_below(folder, files)) == len(members)
    if base == PICKLED_ROOT and not fills_folder:
        cause = "this unzipped archive has no folder to itself; give its folder to `convert`"
        return Item(descriptor, Role.UNREADABLE, description=cause), parts
    name = folder if fills_folder and base in (JSON_DESCRIPTOR, PICKLED_ROOT) else descriptor
    item = Item(name, Role.MODEL, members, combined_stamp(members, stamps))
    return item, parts if name == descriptor else members


def _below(folder: str, files: list[str]) -> list[str]:
    # "0" is the character after "/".
    return files[bisect_left(files, folder + "/") : bisect_left(files, folder + "0")]
