"""What a URL names. Nothing here opens a store."""

import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard
from urllib.parse import unquote

_URL = re.compile(r"([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://")
# In a chain such as simplecache::s3://b/k, these show the files of the next link as they are.
_CACHES = frozenset({"simplecache", "filecache", "blockcache", "cached", "asyncwrapper"})
# A web address ends a chain, and may hold "::" anywhere. So may the brackets of an IPv6 host.
_LINK = re.compile(r"(?:^|::)((?i:https?)://.*|(?:\[[0-9A-Fa-f:]+\]|(?!::).)*)", re.DOTALL)
_PORTS = {"ftp": 21, "sftp": 22, "ssh": 22, "smb": 445}


def is_url(location: object) -> TypeGuard[str]:
    return isinstance(location, str) and _URL.match(location) is not None


def links_of(url: str) -> list[str]:
    """The links of a chain, such as a member and then its zip, without caches and `dir://`."""
    place, *links = reversed(_LINK.findall(url))
    kept = [_as_url(place)]
    for link in links:
        protocol, _, path = link.partition("://")
        protocol = protocol.lower()
        if protocol == "dir":
            kept[0] = f"{kept[0].rstrip('/')}/{path}"
        elif protocol not in _CACHES:
            kept.insert(0, f"{protocol}://{path}")
    return kept


def direct(url: str) -> str:
    """A URL of the same file that goes through no cache, which could hide what is there now."""
    return "::".join(links_of(url))


def _as_url(link: str) -> str:
    protocol, slashes, path = link.partition("://")
    if slashes:
        return f"{protocol.lower()}://{path}"
    return "file://" + link.removeprefix("file:").replace("%", "%25")


def local_path(location: str | os.PathLike[str]) -> Path | None:
    """The path on this machine that a path or a `file://` URL names, through any cache."""
    if not is_url(location):
        return Path(location)
    protocol, _, text = links_of(location)[0].partition("://")
    if protocol not in ("file", "local"):
        return None
    text = re.sub(r"^localhost(?=/)", "", text)
    text = re.sub(r"^/(?=[A-Za-z]:)", "", text) if os.name == "nt" else text
    # `Path.as_uri` escapes a path, and f"file://{path}" does not. What exists tells them apart.
    spellings = (unquote(text, errors="surrogateescape"), text)
    paths = [Path(os.path.expanduser(each)).absolute() for each in spellings if "\0" not in each]
    return max(paths, key=lambda path: sum(map(os.path.lexists, (path, *path.parents))))


def final_path(location: str) -> Path | None:
    """The file of this machine that a location names or lies in, as a member does in its zip."""
    return local_path(links_of(location)[-1] if is_url(location) else location)


class _Address(NamedTuple):
    kind: object
    host: str
    port: int | None
    parts: tuple[str, ...]


def overlap(one: str | os.PathLike[str], other: str | os.PathLike[str], below: str = "") -> bool:
    """Whether two paths or URLs finally name one place, or one names a part of the other.

    With `below`, it is about that name in the folder `other`.
    """
    first, second = _final_place(one, ""), _final_place(other, below)
    if isinstance(first, Path) and isinstance(second, Path):
        return _is_within(first, second) or _is_within(second, first)
    if isinstance(first, Path) or isinstance(second, Path):
        return False
    return (
        (first.kind, first.port) == (second.kind, second.port)
        and first.parts[: len(second.parts)] == second.parts[: len(first.parts)]
        and (first.host == second.host or bool(_addresses(first.host) & _addresses(second.host)))
    )


def name_below(folder: str, location: str) -> str:
    """The name of `location` in the remote `folder`, or "" if it lies elsewhere."""
    (outer, *container), (inner, *other) = links_of(folder), links_of(location)
    with suppress(ImportError, ValueError):
        (*server, root), (*other_server, path) = parse(outer), parse(inner)
        prefix = posixpath.join(root, "")
        if (server, container) == (other_server, other) and path.startswith(prefix):
            return path.removeprefix(prefix)
    return ""


def _final_place(location: str | os.PathLike[str], below: str) -> Path | _Address:
    """A zip's member stands for the zip."""
    if is_url(location):
        *members, location = links_of(location)
        below = "" if members else below
    if path := local_path(location):
        return Path(os.path.realpath(path / below))
    protocol, _, key = os.fspath(location).partition("://")
    kind: Any = protocol
    server: dict[str, Any] = {}
    with suppress(ImportError, ValueError):  # using the URL tells what is wrong with it
        kind, server, key = parse(os.fspath(location))
    parts = filter(None, posixpath.normpath(f"/{key.lstrip('/')}/{below}").split("/"))
    host = str(server.get("host") or server.get("account_name") or "").lower()
    return _Address(kind, host, server.get("port", _PORTS.get(protocol)), tuple(parts))


def parse(link: str) -> tuple[Any, dict[str, Any], str]:
    """The class of a link's file system, the arguments that the link gives it, and the path."""
    from fsspec import get_filesystem_class

    protocol = link.partition("://")[0]
    kind = get_filesystem_class(protocol)  # it knows the aliases, such as s3a
    if protocol == "ftp":  # fsspec drops what follows a ? and leaves escapes as they are
        link = link.replace("?", "%3F")
    options, path = kind._get_kwargs_from_urls(link), kind._strip_protocol(link)
    options |= {key: unquote(options[key]) for key in ("username", "password") if key in options}
    return kind, options, unquote(path) if protocol == "ftp" else path


def _addresses(host: str) -> set[object]:
    import socket

    with suppress(OSError, ValueError):
        return {found[4][0] for found in socket.getaddrinfo(host, None)}
    return set()


def _is_within(inner: Path, outer: Path) -> bool:
    # Only the file system knows whether it ignores case, or shows one folder in two places.
    for path in (inner, *inner.parents):
        with suppress(OSError):
            if path == outer or os.path.samefile(path, outer):
                return True
    return False
