"""From a URL to its `Place`. A process has one connection to a server, whatever its threads."""

import os
import weakref
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any

from modelconv.errors import ModelConvError, OptionError
from modelconv.redaction import shown
from modelconv.storage import urls
from modelconv.storage.faults import reaching
from modelconv.storage.remote.archives import Archive, tar_members, zip_members
from modelconv.storage.remote.backend import Backend, Memory
from modelconv.storage.remote.buckets import S3, Bucket
from modelconv.storage.remote.place import RemotePlace

_BACKENDS: dict[str, type[Backend]] = {
    "memory": Memory,
    **dict.fromkeys(("s3", "s3a"), S3),
    **dict.fromkeys(("gs", "gcs", "abfs", "abfss", "az"), Bucket),
}
_ARCHIVES = {"zip": zip_members, "tar": tar_members}
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
# Other processes write to the store, so a remembered listing would be wrong.
_FRESH = {"use_listings_cache": False}


def locate(url: str) -> RemotePlace:
    first, *rest = urls.links_of(url)
    protocol, label = first.partition("://")[0], shown(url)
    try:
        kind, options, path = urls.parse(first)
        if rest and protocol in _ARCHIVES:
            container = "::".join(rest)
            backend = _archive(protocol, container, _version_of(container))
        elif rest:
            backend = _chain(urls.direct(url))
        else:
            backend = _server(protocol, kind, tuple(sorted(options.items())))
    except ModelConvError:
        raise
    except ImportError as error:
        advice = f"Install modelconv's extra `{_EXTRAS[protocol]}`." if protocol in _EXTRAS else ""
        raise OptionError(f"this kind of URL needs a package: {error}", advice, label) from None
    except Exception as error:
        # The parser quotes what it cannot read, which may be a piece of the password.
        cause = str(error) if label == url else "it is malformed, or of an unknown kind"
        advice = "" if label == url else "In a password, write /, ?, # and @ as %2F, %3F, %23, %40."
        raise OptionError(f"cannot use this URL: {cause}", advice, label) from None
    return RemotePlace(url, backend, path, label)


@lru_cache(maxsize=16)
def _server(protocol: str, kind: Any, options: tuple[tuple[str, Any], ...]) -> Backend:
    connect = partial(kind, **dict(options), **_FRESH)
    if protocol in ("http", "https"):
        from modelconv.storage.remote import web

        return web.Web(lambda: connect(**web.session_options()))
    if protocol == "ftp":
        from modelconv.storage.remote.ftp import Ftp

        return Ftp(connect)
    # fsspec would keep a synchronous file system, and its connection, for each thread.
    connect = partial(connect, skip_instance_cache=not kind.async_impl)
    return _BACKENDS.get(protocol, Backend)(connect)


def _version_of(url: str) -> object:
    if path := urls.local_path(url):
        with reaching(url):
            status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    info = locate(url).info()
    return info if info and info.version else object()


@lru_cache(maxsize=2)
def _archive(protocol: str, url: str, version: object) -> Backend:
    """An archive stays open as long as its `version` is the same."""
    files = ExitStack()

    def connect() -> Any:
        path = urls.local_path(url)
        opened = open(path, "rb") if path else locate(url).open(in_parts=True)  # noqa: SIM115
        return _ARCHIVES[protocol](files.enter_context(opened))

    backend = Archive(connect)
    weakref.finalize(backend, files.close)
    return backend


@lru_cache(maxsize=2)
def _chain(url: str) -> Backend:
    from fsspec.core import url_to_fs

    return Backend(lambda: url_to_fs(url)[0])


def _forget_in_fork() -> None:
    for cache in (_server, _archive, _chain):
        cache.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_fork)
