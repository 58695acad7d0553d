"""Gives an output its name only once it is whole and on the disk."""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelconv.api import permissions, remote
from modelconv.api.ownership import Folder
from modelconv.api.remote.faults import Denied
from modelconv.errors import OutputError

# What a killed process can leave behind. Such a file or folder is safe to delete.
TEMPORARY_PATTERN = ".modelconv-*.tmp"

_ADVICE = {
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
    errno.EACCES: "Choose a folder that you may write to.",
    errno.EROFS: "Choose a folder that you may write to.",
}


@contextmanager
def local_destination(destination: str, *, force: bool, is_folder: bool) -> Iterator[Path]:
    """A local path to write to. For a URL, what is there when the block ends is uploaded."""
    if local := remote.local_path(destination):
        yield local
        return
    place = remote.locate(destination)
    _replaced_files(place, force, is_folder, None)
    with tempfile.TemporaryDirectory(prefix="modelconv-") as scratch:
        fresh = Path(scratch, place.name)
        yield fresh
        replaced = _replaced_files(place, force, is_folder, fresh)

        def check_still_free() -> None:
            if not force and not is_folder and place.info("write"):
                raise _already_exists(place)

        remote.publish(fresh, place, replaced, check_still_free)


def check_destination(destination: str, *, force: bool, is_folder: bool) -> None:
    """Refuse now what writing would refuse, before a download is spent on it."""
    if local := remote.local_path(destination):
        with _writing(local):
            _check(_named(local), force, is_folder, ())
    else:
        _replaced_files(remote.locate(destination), force, is_folder, None)


def _replaced_files(
    place: remote.Place, force: bool, is_folder: bool, fresh: Path | None
) -> Collection[str]:
    place.check_writable()
    try:
        info = place.info("write")
    except Denied as error:
        if is_folder:
            raise
        if force:
            return ()
        error.advice += " If you may write there but not look, add --force."
        raise
    if info is None:
        return ()
    if info.is_folder != is_folder:
        kinds = ("a file", "a folder") if is_folder else ("a folder", "a file")
        raise OutputError("it is {}, and the output is {}".format(*kinds), file=str(place))
    if is_folder:
        return _replaceable_folder(place, force, fresh).entries
    if not force:
        raise _already_exists(place)
    return ()


@contextmanager
def staged(
    destination: Path,
    *,
    force: bool,
    is_folder: bool = False,
    inputs: Iterable[str] = (),
    sources: Iterable[str | Path | int] = (),
) -> Iterator[Path]:
    """A free path near `destination`. What the block creates there becomes the destination.

    `inputs` are the paths that must survive. The output is no more open to others than any of
    `sources`. After any exception nothing has changed.
    """
    target = _named(destination)
    scratch = _temporary_beside(target)
    temporary = scratch / scratch.name
    try:
        with _writing(destination):
            _check(target, force, is_folder, inputs)
            scratch.mkdir(mode=0o700)  # nobody may open the output before it has its mode
            yield temporary
            _sync_tree(temporary)
            permissions.inherit(temporary, target)
            permissions.restrict(temporary, sources)
            (_publish_folder if is_folder else _publish_file)(temporary, target, force)
    finally:
        _remove(scratch)
    # The output is whole under either name, so a folder that cannot be synced is no failure.
    with suppress(OSError):
        _sync(target.parent)


def _named(destination: Path) -> Path:
    return Path(os.path.abspath(destination)) if destination.name in ("", "..") else destination


@contextmanager
def _writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot write {destination}: {error.strerror or error}"
        raise OutputError(cause, _ADVICE.get(error.errno or 0, "")) from error


def _temporary_beside(target: Path) -> Path:
    return target.parent / TEMPORARY_PATTERN.replace("*", os.urandom(8).hex())


def _check(target: Path, force: bool, is_folder: bool, inputs: Iterable[str]) -> None:
    if not target.parent.is_dir():
        raise OutputError(f"there is no folder {target.parent}", "Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, f"the folder {target.parent} is read-only")
    if not os.path.lexists(target):
        return
    if _holds_input(target, inputs, is_folder):
        raise OutputError(
            f"the output {target} is the input, or a part of it",
            "Choose another name: the input is never replaced, even with --force.",
        )
    if is_folder:
        _check_folder(target, force)
    elif target.is_dir():
        raise OutputError(f"{target} is a folder", "Name the file to write.")
    elif target.exists() and not target.is_file():
        raise OutputError(f"{target} is no regular file", "Name a file to write.")
    elif not force:
        raise _already_exists(target)


def _holds_input(target: Path, inputs: Iterable[str], is_folder: bool) -> bool:
    replaced = [target, *target.rglob("*")] if is_folder and target.is_dir() else [target]
    return not _identities(replaced).isdisjoint(_identities(inputs))


def _identities(paths: Iterable[str | Path]) -> set[tuple[int, int]]:
    """What the paths lead to, whatever links and spellings they take."""
    found = set()
    for path in paths:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            found.add((status.st_dev, status.st_ino))
    return found


def _check_folder(target: Path, force: bool, fresh: Path | None = None) -> None:
    advice = "Name a new folder."
    if target.is_symlink() or not target.is_dir():
        raise OutputError(f"{target} is a file or a link, and the output is a folder", advice)
    if _identities([target]) == _identities([os.curdir]):
        raise OutputError("the output cannot take the place of the current folder", advice)
    _replaceable_folder(target, force, fresh)


def _replaceable_folder(target: remote.Place | Path, force: bool, fresh: Path | None) -> Folder:
    """The folder at `target`, if the one at `fresh`, or one yet to be written, may replace it."""
    folder = Folder(target)
    if fresh is not None:
        folder.check_all_ours(str(target), Folder(fresh).manifest)
    else:  # with no manifest, only the new output can show that an extra file is no loss
        folder.check_all_ours(str(target), undecided=("extra/",))
    if folder.files and not force:
        raise _already_exists(target)
    return folder


def _already_exists(target: remote.Place | Path) -> OutputError:
    return OutputError(f"{target} already exists", "Add --force to replace it.")


def _publish_file(temporary: Path, target: Path, force: bool) -> None:
    if not force:
        try:
            # Unlike a rename, this fails if another process has taken the name meanwhile.
            os.link(temporary, target)
            return
        except OSError:
            # The name is taken, or the file system has no hard links.
            if os.path.lexists(target):
                raise _already_exists(target) from None
    os.replace(temporary, target)


def _publish_folder(temporary: Path, target: Path, force: bool) -> None:
    if not os.path.lexists(target):
        # This fails if a file, or a folder with anything in it, has appeared meanwhile.
        os.rename(temporary, target)
        return
    _check_folder(target, force, temporary)
    previous = _temporary_beside(target)
    try:
        os.rename(target, previous)
        os.rename(temporary, target)
    finally:
        if not os.path.lexists(target):
            os.rename(previous, target)
        _remove(previous)


def _sync_tree(path: Path) -> None:
    if not path.is_dir():
        _sync(path)
        return
    for entry in path.iterdir():
        _sync_tree(entry)
    try:
        _sync(path)
    except OSError as error:
        # Windows and some network file systems cannot sync a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            import shutil

            shutil.rmtree(path)
        else:
            path.unlink()
