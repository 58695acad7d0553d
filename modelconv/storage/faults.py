"""What the clients of stores raise: which of it may pass, and how it is told."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from modelconv.errors import ModelConvError, OutputError
from modelconv.redaction import redacted, shown
from modelconv.storage.urls import final_path, is_url

_PASSING_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})
_PASSING_ERRNOS = frozenset({errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH})
# By name, so that no client has to be imported: Python's, then those of ftplib, aiohttp,
# botocore and paramiko.
_PASSING_CLASSES = frozenset(
    """ChangedError ConnectionError EOFError TimeoutError error_temp error_reply error_proto
    ClientConnectionError ClientPayloadError HTTPClientError IncompleteReadError
    SSHException""".split()
)
_LASTING_CLASSES = frozenset({"ClientSSLError", "SSLError", "AuthenticationException"})


class ChangedError(Exception):
    def __init__(self) -> None:
        super().__init__("it changed while it was being read")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error. fsspec raises FileNotFoundError for any of them."""
    for cause in _causes(error):
        status, response = getattr(cause, "status", None), getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int) and status >= 400:
            return status
    return None


def is_absence(error: BaseException) -> bool:
    is_told = isinstance(error, FileNotFoundError | NotADirectoryError)
    return _status(error) in (404, 410) or (is_told and not _status(error) and not may_pass(error))


def is_denial(error: BaseException) -> bool:
    return _status(error) in (401, 403)


class Denied(ModelConvError):
    """The store does not say whether a file is there, as S3 without the right to list."""


class WriteDenied(Denied, OutputError):
    pass


def is_conflict(error: BaseException) -> bool:
    return isinstance(error, FileExistsError) or _status(error) in (409, 412)


def may_pass(error: BaseException) -> bool:
    """Whether the same request may succeed if it is made again."""
    if isinstance(error, ModelConvError):
        return False
    if status := _status(error):
        return status in _PASSING_STATUSES
    names = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    is_passing = bool(names & _PASSING_CLASSES) or getattr(error, "errno", 0) in _PASSING_ERRNOS
    return is_passing and not names & _LASTING_CLASSES


def _in_words(error: Exception) -> str:
    if is_absence(error):
        return "no such file or bucket"
    if status := _status(error):
        from http.client import responses

        detail = f" ({error.strerror or error})" if isinstance(error, OSError) else ""
        return f"the server answers {status} {responses.get(status, '')}".strip() + detail
    if isinstance(error, TimeoutError):
        return "the server has fallen silent"
    if isinstance(error, EOFError) and not str(error):
        return "the server has closed the connection"
    if type(error).__module__.startswith("aiohttp") and not isinstance(error, OSError):
        # Its own words quote where a redirect led, or the header that said so.
        return f"the server's answer is unusable ({type(error).__name__})"
    return str(error) or type(error).__name__


@contextmanager
def reaching(url: str, verb: str = "read", name: str = "") -> Iterator[None]:
    """Turn whatever a client raises about `url`, or about `name` in it, into one of our errors."""
    try:
        yield
    except ModelConvError:
        raise
    except Exception as error:
        advice = "Check the URL, the credentials and the connection." if is_url(url) else ""
        if advice and final_path(url):
            advice = "Check that the file is there, and is what the URL says."
        if advice and getattr(error, "errno", 0) == errno.ENOSPC:
            advice = "Free some space, or name another temporary folder in TMPDIR."
        kind = ModelConvError if verb in ("read", "list") else OutputError
        if is_denial(error):
            kind = Denied if kind is ModelConvError else WriteDenied
        cause = f"cannot {verb} it: {redacted(_in_words(error), url)}"
        # A traceback would print the client's own words, which may quote any URL.
        raise kind(cause, advice, name or shown(url)) from (None if is_url(url) else error)
