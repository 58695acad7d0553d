"""Sources and destinations that are fsspec URLs. fsspec is imported only when one is met."""

from __future__ import annotations

import io
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard, TypeVar

from modelconv.errors import ModelConvError, OptionError, OutputError, UnsafeError

Other = TypeVar("Other")

# What an unzipped archive holds beside its descriptor.
RECORD_FILES = ("version", "attributes.pkl", "libs.py")
RECORD_FOLDERS = ("tensors", "code", "libs", "debug", "extra")
TEMPORARY_PREFIX = ".modelconv-tmp"

_URL = re.compile(r"([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://")
# These show an object only once it is whole. Elsewhere an upload needs a temporary name.
_OBJECT_STORES = frozenset({"s3", "gs", "gcs", "abfs", "az"})
# In a chain such as simplecache::s3://b/k, these show the files of the next link as they are.
_CACHES = frozenset({"simplecache", "filecache", "blockcache", "cached", "asyncwrapper"})
_READ_AHEAD_BYTES = 4 << 20


def is_url(location: object) -> TypeGuard[str]:
    return isinstance(location, str) and _URL.match(location) is not None


def resolve(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    try:
        from fsspec.core import url_to_fs

        # Other processes write to the store, so a remembered listing would be wrong.
        options = {} if url.startswith("http") or "::" in url else {"use_listings_cache": False}
        filesystem, path = url_to_fs(url, **options)
    except ImportError as error:
        advice = "Install modelconv's extra `s3`." if url.startswith("s3") else ""
        raise OptionError(f"this kind of URL needs a package: {error}", advice, url) from error
    except Exception as error:
        raise OptionError(f"cannot use this URL: {error}", file=url) from error
    return filesystem, path


def direct(url: str) -> str:
    """A URL of the same file without the caches and `dir://` links that it is chained through."""
    *links, place = url.split("::")
    while links:
        protocol, _, path = links[-1].partition("://")
        if protocol != "dir" and protocol not in _CACHES:
            break
        links.pop()
        place = f"{_as_url(place).rstrip('/')}/{path}" if protocol == "dir" else _as_url(place)
    return "::".join([*links, place])


def _as_url(link: str) -> str:
    return link if "://" in link else "file://" + link.removeprefix("file:")


def local_path(location: str | os.PathLike[str]) -> Path | None:
    """The path on this machine that a path or a `file://` URL names, through any cache."""
    if not is_url(location):
        return Path(location)
    url = direct(location)
    return Path(resolve(url)[1]) if url.startswith(("file://", "local://")) else None


def overlap(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether two paths or URLs finally name one place, or one names a part of the other."""
    first, second = _final_place(one), _final_place(other)
    if isinstance(first, Path) and isinstance(second, Path):
        return _is_within(first, second) or _is_within(second, first)
    if isinstance(first, Path) or isinstance(second, Path):
        return False
    return first[: len(second)] == second[: len(first)]


def _final_place(location: str | os.PathLike[str]) -> Path | tuple[object, ...]:
    """A real path, or a kind of store and the parts of a key. A zip's member stands for the zip."""
    if is_url(location):
        location = _as_url(direct(location).rpartition("::")[2])
    if path := local_path(location):
        return Path(os.path.realpath(path))
    kind: Any
    kind, _, key = os.fspath(location).partition("://")
    with suppress(ImportError, ValueError):  # using the URL tells what is wrong with it
        from fsspec import get_filesystem_class

        # The class knows its aliases, such as s3a, and unlike an instance connects to nothing.
        kind = get_filesystem_class(kind)
        key = kind._strip_protocol(location)
    return (kind, *filter(None, posixpath.normpath(f"/{key.lstrip('/')}").split("/")))


def _is_within(inner: Path, outer: Path) -> bool:
    # Only the file system knows whether it ignores case, or shows one folder in two places.
    for path in (inner, *inner.parents):
        with suppress(OSError):
            if path == outer or os.path.samefile(path, outer):
                return True
    return False


@contextmanager
def reaching(url: str, verb: str = "read") -> Iterator[None]:
    """Turn whatever a storage client raises into one of our errors."""
    try:
        yield
    except ModelConvError:
        raise
    except Exception as error:
        kind = ModelConvError if verb == "read" else OutputError
        cause = "no such file or bucket" if isinstance(error, FileNotFoundError) else str(error)
        advice = "Check the URL, the credentials and the connection." if is_url(url) else ""
        raise kind(f"cannot {verb} it: {cause or type(error).__name__}", advice, url) from error


def is_plain_name(name: str) -> bool:
    """Whether a key, joined to a local folder, stays inside it. A bucket allows any key."""
    parts = name.replace(os.sep, "/").split("/")
    return not ({"", ".", ".."} & set(parts) or "\0" in name or os.path.splitdrive(name)[0])


class _RemoteFile(io.RawIOBase):
    """A file read by ranges, whose failures are never taken for damage."""

    def __init__(self, url: str, file: Any) -> None:
        self.name = url
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return int(self._file.seek(offset, whence))
        except ValueError as error:  # zipfile counts on the OSError of a real file
            raise OSError(str(error)) from error

    def readinto(self, buffer: Any) -> int:
        with reaching(self.name):
            return int(self._file.readinto(buffer))


@contextmanager
def open_remote(
    filesystem: Any, path: str, url: str, read_ahead: int = _READ_AHEAD_BYTES
) -> Iterator[BinaryIO]:
    with reaching(url):
        file = filesystem.open(path, "rb", block_size=read_ahead)
    with file:
        yield io.BufferedReader(_RemoteFile(url, file))


@contextmanager
def local_source(source: Other) -> Iterator[Other | Path | BinaryIO]:
    """Something that a reader can open for a URL. Anything else passes through."""
    if not is_url(source):
        yield source
        return
    if local := local_path(source):
        yield local
        return
    filesystem, path = resolve(source)
    with reaching(source):
        is_folder = not source.startswith("http") and filesystem.info(path)["type"] == "directory"
    if not is_folder:
        with open_remote(filesystem, path, source) as file:
            if _can_be_read_in_place(file):
                yield file
                return
    with tempfile.TemporaryDirectory(prefix="modelconv-") as scratch:
        copy = Path(scratch, base_name(path))
        with reaching(source):
            if is_folder:
                download_folder(filesystem, path, copy)
            else:
                filesystem.get_file(path, str(copy))
                _download_records(filesystem, path, copy)
        yield copy


def _can_be_read_in_place(file: BinaryIO) -> bool:
    try:
        file.seek(0, os.SEEK_END)
        file.seek(0)
    except OSError:  # a web server that serves no ranges
        return False
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    return is_zip


def base_name(path: str) -> str:
    name = posixpath.basename(path.partition("?")[0].rstrip("/"))
    return name if is_plain_name(name) else "model"


def names_below(filesystem: Any, path: str) -> list[str]:
    prefix = path.rstrip("/") + "/"
    keys = (key for key in filesystem.find(path) if key.startswith(prefix))
    return [key.removeprefix(prefix) for key in keys if not key.endswith("/")]


def download_folder(filesystem: Any, path: str, folder: Path) -> None:
    for name in names_below(filesystem, path):
        if not is_plain_name(name):
            raise UnsafeError(f"the key {name!r} leads out of its folder")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        filesystem.get_file(f"{path.rstrip('/')}/{name}", str(folder / name))


def _download_records(filesystem: Any, path: str, copy: Path) -> None:
    """Fetch what lies beside a bare descriptor, wherever the reader may look for it."""
    from modelconv.readers import Kind, identify

    if identify(copy).kind is not Kind.DESCRIPTOR:
        return
    parent = posixpath.dirname(path)
    for name in {copy.stem + ".zip", *RECORD_FILES} - {copy.name}:
        if filesystem.isfile(f"{parent}/{name}"):
            filesystem.get_file(f"{parent}/{name}", str(copy.with_name(name)))
    for name in {copy.stem, *RECORD_FOLDERS} - {copy.name}:
        download_folder(filesystem, f"{parent}/{name}", copy.with_name(name))


def upload(filesystem: Any, local: Path, path: str, replaced: Iterable[str] = ()) -> None:
    """Copy a file or a folder to `path`. No partial object ever has its final name.

    `replaced` are the names below `path` to remove first.
    """

    # A bucket cannot swap a folder in one step. Its code goes first and comes last, so that a
    # folder that can be imported is whole. Its hidden manifest goes last and comes first.
    def order(name: str) -> tuple[bool, bool, str]:
        return name.endswith(".py"), not name.startswith("."), name

    for name in sorted(replaced, key=order, reverse=True):
        filesystem.rm_file(f"{path}/{name}")
    if not local.is_dir():
        _upload_file(filesystem, local, path)
        return
    names = (file.relative_to(local).as_posix() for file in local.rglob("*") if file.is_file())
    for name in sorted(names, key=order):
        _upload_file(filesystem, local / name, f"{path}/{name}")


def is_object_store(filesystem: Any) -> bool:
    protocols = filesystem.protocol
    return not _OBJECT_STORES.isdisjoint([protocols] if isinstance(protocols, str) else protocols)


def _upload_file(filesystem: Any, local: Path, path: str) -> None:
    if is_object_store(filesystem):
        filesystem.put_file(str(local), path)
        return
    parent = posixpath.dirname(path)
    temporary = f"{parent}/{TEMPORARY_PREFIX}-{os.urandom(8).hex()}"
    filesystem.makedirs(parent, exist_ok=True)
    try:
        filesystem.put_file(str(local), temporary)
        filesystem.mv(temporary, path)
    except BaseException:
        with suppress(Exception):
            filesystem.rm_file(temporary)
        raise
