"""HTTP, in the session that fsspec opens with the user's settings.

Its own calls quote a signed URL anew, give a transfer five minutes in all, and report any status
as a missing file. A path is a whole URL here.
"""

import html
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import aiohttp
import yarl
from fsspec.config import conf

from modelconv.storage.faults import is_absence
from modelconv.storage.place import FOLDER, Info
from modelconv.storage.remote.backend import Backend, Reply, pieces_of

SILENCE_SECONDS = 30.0
_LONGEST_INDEX = 16 << 20
_RANGE = re.compile(r"bytes (?:([0-9]+)-[0-9]+|\*)/([0-9]+)")
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
_NEEDS_ESCAPE = re.compile(r"[^!-~]|[\"<>\\^`{|}]|%(?![0-9A-Fa-f]{2})")


def session_options() -> dict[str, Any]:
    settings = {**conf.get("http", {}), **conf.get("https", {})}.get("client_kwargs", {})
    # A redirect often leads to a signed URL.
    own = {"requote_redirect_url": False, "request_class": _Request}
    return {"client_kwargs": own | settings}


def _escaped(text: str) -> str:
    """Only what no URL may hold is escaped, since a signature covers the spelling."""
    return _NEEDS_ESCAPE.sub(lambda match: quote(match[0], errors="surrogateescape"), text)


class _Request(aiohttp.ClientRequest):
    """Servers redirect to names with spaces and accents as they are."""

    def __init__(self, method: str, url: yarl.URL, *args: Any, **options: Any) -> None:
        url = yarl.URL(str(url.origin()) + _escaped(url.raw_path_qs), encoded=True)
        super().__init__(method, url, *args, **options)


class Web(Backend):
    read_only = "a web server can only be read"
    can_list = False
    parallel = 8

    def join(self, path: str, name: str) -> str:
        url = urlsplit(path)
        return url._replace(path=f"{url.path.rstrip('/')}/{quote(name)}").geturl()

    def split(self, path: str) -> tuple[str, str]:
        url = urlsplit(path)
        folder, name = posixpath.split(url.path)
        return url._replace(path=folder).geturl(), unquote(name)

    def stat(self, path: str) -> Info | None:
        try:
            with self.get(path, 0, 1) as reply:  # a URL that is signed for GET refuses HEAD
                return reply.info
        except aiohttp.ClientResponseError as error:
            if is_absence(error):
                return None
            raise

    def children(self, path: str) -> dict[str, Info]:
        """What the folder's index page links to."""
        folder = self.join(path, "")
        with self.get(folder, 0, None) as reply:
            page = bytearray()
            while len(page) < _LONGEST_INDEX and (piece := next(reply.pieces, b"")):
                page += piece
        base, found = urlsplit(folder), {}
        for _, link in _LINK.findall(page.decode(errors="replace")):
            url = urlsplit(urljoin(folder, html.unescape(link)))
            parent, name = posixpath.split(unquote(url.path).rstrip("/"))
            if name and (url.netloc, posixpath.join(parent, "")) == (
                base.netloc,
                unquote(base.path),
            ):
                found[name] = FOLDER if url.path.endswith("/") else Info()
        return found

    @contextmanager
    def get(self, path: str, start: int, stop: int | None) -> Iterator[Reply]:
        response = self._wait_for(_request, self.filesystem, path, start, stop)

        async def release() -> None:
            response.release()

        try:
            headers = response.headers
            span = _RANGE.fullmatch(headers.get("Content-Range", ""))
            version = headers.get("ETag") or headers.get("Last-Modified", "")
            if response.status == 416 and span:  # nothing lies at `start` or after it
                yield Reply(Info(int(span[2]), version), start, iter(()))
                return
            response.raise_for_status()
            if headers.get("Content-Encoding", "identity") != "identity":
                if response.status == 206 and start:
                    raise OSError("the server sends compressed parts of it")
                info, start = Info(has_ranges=False), 0  # the sizes are not those of the content
            elif response.status == 206 and span:
                info, start = Info(int(span[2]), version), int(span[1] or 0)
            else:
                size = response.content_length if response.status == 200 else None
                info, start = Info(size, version, has_ranges=False), 0
            read = partial(self._wait_for, response.content.read)
            yield Reply(info, start, pieces_of(read, start, stop))
        finally:
            self._wait_for(release)


async def _request(filesystem: Any, path: str, start: int, stop: int | None) -> Any:
    options = dict(filesystem.kwargs)
    headers = {"Accept-Encoding": "identity", **options.pop("headers", {})}
    if start or stop is not None:
        headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
    options["timeout"] = aiohttp.ClientTimeout(
        total=None, sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS
    )
    url = yarl.URL(_escaped(path), encoded=True)
    session = await filesystem.set_session()
    return await session.get(url, headers=headers, **options)
