"""URLs as people and files may see them: the scheme, the host, the port and the path."""

import re
from collections.abc import Iterator
from urllib.parse import SplitResult, unquote, urlsplit

HIDDEN = "***"

# `Path` leaves one slash of the two.
_START = re.compile(r"[A-Za-z][\w+.-]+://|(?i:https?|s?ftp):/")
# A web address ends a chain, and may hold "::" anywhere.
_NEXT_LINK = re.compile(r"::(?=[A-Za-z][\w+.-]+:[/:])")
_IN_TEXT = re.compile(rf"(?<![\w+.-])(?:{_START.pattern})\S*[^\s'\").,:;]")
_EVIDENT_HOST = re.compile(r"localhost|.*[.:].*")
# What follows these is a path and nothing else.
_LITERAL_SCHEMES = ("file", "local")


def shown(location: str) -> str:
    """A path, a URL or a chain of URLs, without any user, password, query or fragment."""
    if not (start := _START.search(location)):
        return location
    url, rest = _first_link(location[start.start() :])
    return location[: start.start()] + _shown_link(url) + shown(rest)


def redacted(text: str, *locations: str) -> str:
    """`text` with each URL as it is `shown`, and without the secrets of `locations`."""
    for location in locations:
        for spelling in (location, repr(location)[1:-1]):
            text = text.replace(spelling, shown(location))
    text = _IN_TEXT.sub(lambda match: shown(match[0]), text)
    for secret in (secret for location in locations for secret in _secrets(location)):
        text = re.sub(rf"(?<![\w.]){re.escape(secret)}(?!\w|\.\w)", HIDDEN, text)
    return text


def _first_link(chain: str) -> tuple[str, str]:
    following = None if chain.lower().startswith("http") else _NEXT_LINK.search(chain)
    return (chain[: following.start()], chain[following.start() :]) if following else (chain, "")


def _parsed(url: str) -> SplitResult | None:
    """None if it is malformed, as by a password with a / or a ? that ends the host early."""
    try:
        parts = urlsplit(re.sub(":/+", "://", url, count=1) if "://" not in url else url)
        may_be_cut = "@" in parts.path + parts.query + parts.fragment
        if may_be_cut and (":" in parts.netloc or "@" in parts.netloc):
            _ = parts.port  # raises unless it is a number
            is_host = _EVIDENT_HOST.fullmatch(parts.hostname or "")
            return parts if is_host and not parts.netloc.endswith(":") else None
        if parts.scheme.startswith("http"):
            _ = parts.port
    except ValueError:
        return None
    return parts


def _shown_link(url: str) -> str:
    scheme, parts = url.partition(":")[0], _parsed(url)
    if parts is None:
        return f"{scheme}://{HIDDEN}"
    _, at, host = parts.netloc.rpartition("@")
    path = parts.path.partition(";")[0] if parts.scheme.startswith("http") else parts.path
    has_more = parts.query or parts.fragment or path != parts.path
    if not at and (not has_more or parts.scheme in _LITERAL_SCHEMES):
        return url
    return f"{scheme}://{at and HIDDEN + at}{host}{path}{'?' + HIDDEN if has_more else ''}"


def _secrets(location: str) -> Iterator[str]:
    """What a server or its client may quote apart from the URL, the longest first."""
    while start := _START.search(location):
        url, location = _first_link(location[start.start() :])
        if _shown_link(url) == url:
            continue
        if parts := _parsed(url):
            found = [parts.query, parts.fragment, parts.password or "", parts.username or ""]
        else:
            found = re.split(r"[:/?#@]", url.partition(":")[2])
        yield from sorted({*found, *map(unquote, found)} - {""}, key=len, reverse=True)
