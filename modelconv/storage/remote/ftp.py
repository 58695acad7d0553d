"""FTP, on the connection that fsspec opens.

Its own calls show a folder that may not be listed as an empty one, take any error for a missing
file, and open a connection for every 64 KiB that they write.
"""

import ftplib
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelconv.storage.place import FOLDER, Info
from modelconv.storage.remote.backend import PIECE_BYTES, Backend, info_of

_UNKNOWN_COMMAND = ("500", "502")
_ABSENT = re.compile(r"550.*(no such file|not found|not exist|not a directory)", re.IGNORECASE)


class Ftp(Backend):
    @property
    def _ftp(self) -> ftplib.FTP:
        ftp: ftplib.FTP = self.filesystem.ftp
        return ftp

    def hang_up(self) -> None:
        if self._filesystem is not None:
            self._ftp.close()
        super().hang_up()

    def stat(self, path: str) -> Info | None:
        if path == "/":
            return FOLDER
        try:
            return self._describe(path)
        except ftplib.error_perm as error:
            if not str(error).startswith("55"):
                raise
            if _ABSENT.match(str(error)):
                return None
            # The same code stands for absence and for denial, so the folder has to tell.
            folder, name = posixpath.split(path)
            if self.stat(folder) == FOLDER and name in self._listing(folder):
                raise
            return None

    def _describe(self, path: str) -> Info:
        with _unless_unknown():
            line = self._ftp.sendcmd(f"MLST {path}").splitlines()[1]
            facts = (fact.partition("=") for fact in line.strip().partition(" ")[0].split(";"))
            return _info({key.lower(): value for key, _, value in facts})
        with suppress(ftplib.error_perm):
            self._ftp.cwd(path)
            return FOLDER
        self._ftp.voidcmd("TYPE I")
        size = self._ftp.size(path)
        with _unless_unknown():
            return Info(size, self._ftp.sendcmd(f"MDTM {path}")[4:])
        return Info(size)

    def _listing(self, path: str) -> dict[str, Info | None]:
        with _unless_unknown():
            entries = self._ftp.mlsd(path)
            return {n: _info(f) for n, f in entries if f["type"].lower() not in ("cdir", "pdir")}
        self._ftp.cwd(path)
        try:
            names = self._ftp.nlst("-a")  # such servers tend to hide names with a leading dot
        except ftplib.error_perm:
            names = self._ftp.nlst()
        return dict.fromkeys(name for name in names if name not in (".", ".."))

    def children(self, path: str) -> dict[str, Info]:
        found = {}
        for name, info in self._listing(path).items():
            found[name] = info or Info()
            if info is None:
                with suppress(ftplib.error_perm):  # reading it tells what is wrong
                    found[name] = self._describe(self.join(path, name))
        return found

    @contextmanager
    def _stream(self, path: str, start: int) -> Iterator[Callable[[int], bytes]]:
        self._ftp.voidcmd("TYPE I")
        try:
            with self._ftp.transfercmd(f"RETR {path}", start or None) as connection:
                yield connection.recv
                is_whole = not connection.recv(1)
            if is_whole:
                self._ftp.voidresp()
        except BaseException:
            self.hang_up()
            raise
        if not is_whole:  # servers differ in what they answer to a transfer that is cut off
            self.hang_up()

    def send(self, local: Path, path: str, check: Callable[[], None]) -> None:
        try:
            with open(local, "rb") as file:
                self._ftp.storbinary(f"STOR {path}", file, PIECE_BYTES)
        except BaseException:
            self.hang_up()
            raise

    def rename(self, path: str, target: str) -> None:
        self._ftp.rename(path, target)

    def remove(self, path: str) -> None:
        self._ftp.delete(path)

    def make_folder(self, path: str) -> None:
        if self.stat(path) is None:
            self.make_folder(posixpath.dirname(path))
            try:
                self._ftp.mkd(path)
            except ftplib.error_perm:
                if self.stat(path) is None:  # else another job has just made it
                    raise

    def remove_folder(self, path: str) -> None:
        self._ftp.rmd(path)


def _info(facts: dict[str, str]) -> Info:
    return info_of({**facts, "type": facts.get("type", "").lower()})


@contextmanager
def _unless_unknown() -> Iterator[None]:
    """Go on after the block if the server lacks its command."""
    try:
        yield
    except ftplib.error_perm as error:
        if not str(error).startswith(_UNKNOWN_COMMAND):
            raise
