"""Writes one output: it gets its name only once it is whole, and at no other file's cost."""

import errno
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from modelconv.errors import OutputError
from modelconv.storage import disk, locate
from modelconv.storage.companions import digests_beside, recorded
from modelconv.storage.faults import Denied
from modelconv.storage.ownership import Folder
from modelconv.storage.place import Companions, Node, Place, already_exists

_ADVICE = {
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
    errno.EACCES: "Choose a folder that you may write to.",
    errno.EROFS: "Choose a folder that you may write to.",
}


@dataclass(frozen=True)
class Destination:
    place: Place
    force: bool = False
    is_folder: bool = False
    # The names of the files that the output may have beside it.
    companions: Sequence[str] = ()

    def check(self, inputs: Collection[str] = ()) -> None:
        """Refuse now what writing would refuse. `inputs` are paths and URLs that must survive."""
        with self._writing():
            self.place.check_writable()
            for place in (self.place, *map(self.place.beside, self.companions)):
                if place.holds(inputs, as_folder=self.is_folder):
                    raise OutputError(
                        f"the output {place} is the input, or a part of it",
                        "Choose another name: the input is never replaced, even with --force.",
                    )
            self._replaced()

    @contextmanager
    def staged(self, sources: Iterable[str | Path | int] = ()) -> Iterator[Path]:
        """A free path. What the block creates there is published, no more open than `sources`.

        On a disk, nothing has changed after an exception.
        """
        with self._writing(), self.place.scratch() as scratch:
            # A file that names its companions must be written under its own name.
            yield (output := scratch / (self.place.name if self.companions else "output"))
            fresh = self.written(output)
            disk.sync_tree(output)
            self.place.pass_on_modes(output)
            disk.restrict(output, sources)
            replaced = self._replaced(output)
            together = Companions(fresh, self._outgoing(output, fresh))
            self.place.publish(output, replaced, companions=together)
        with suppress(OSError):  # the output is whole under either name
            disk.sync(scratch.parent)

    def written(self, output: Path) -> list[str]:
        """The companions that have been written beside a staged output."""
        return [name for name in self.companions if output.with_name(name).exists()]

    def _outgoing(self, output: Path, fresh: Sequence[str]) -> list[str]:
        """The companions to take away: those in the way of `fresh` ones, and stale ones of ours."""
        outgoing = []
        for name in fresh:
            place = self.place.beside(name)
            if self.force:
                Destination(place, force=True).check()
                outgoing.append(name)
            elif place.info("write"):
                # An equal file, as a killed run leaves, is no loss.
                here, staged = (digests_beside(x, [name]) for x in (self.place, locate(output)))
                if here != staged:
                    raise already_exists(place)
                outgoing.append(name)
        if self.force and self.companions:
            with suppress(Denied, PermissionError):  # the right to write may be the only one
                ours = recorded(self.place)
                stale = [name for name in self.companions if name in ours and name not in fresh]
                found = digests_beside(self.place, stale)
                outgoing += (name for name in found if found[name] == ours[name])
        return outgoing

    def _replaced(self, fresh: Path | None = None) -> Collection[str] | None:
        """The files in the folder that `fresh` is to replace, as `Place.publish` takes them."""
        try:
            info = self.place.info("write")
        except Denied as error:
            if self.is_folder:
                raise
            if self.force:
                return ()
            error.advice += " If you may write there but not look, add --force."
            raise
        if info is None:
            return () if self.force and not self.is_folder else None
        if info.is_folder != self.is_folder:
            kinds = ("a file", "a folder") if self.is_folder else ("a folder", "a file")
            cause = "it is {}, and the output is {}".format(*kinds)
            raise OutputError(cause, "Choose another name.", str(self.place))
        if info.node is Node.SPECIAL:
            raise OutputError(f"{self.place} is no regular file", "Name a file to write.")
        if not self.is_folder:
            if not self.force:
                raise already_exists(self.place)
            return ()
        folder = Folder(self.place)
        if fresh:
            folder.check_all_ours(str(self.place), Folder(locate(fresh)).manifest)
        else:  # with no manifest, only the new output can show that an extra file is no loss
            folder.check_all_ours(str(self.place), undecided=("extra/",))
        if folder.files and not self.force:
            raise already_exists(self.place)
        return folder.entries

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot write {self.place}: {error.strerror or error}"
            raise OutputError(cause, _ADVICE.get(error.errno or 0, "")) from error
