"""Tell which release wrote a data.pkl archive, since that decides what its operators mean.

No file names it. Each sign was found by saving the same modules with the releases on both sides of
it. What saved the file last decides its meaning, so the signs of the saving come before those of
the code's origin.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from modelconv import limits
from modelconv.errors import ModelConvError, UnsupportedError
from modelconv.readers.damage import damaged
from modelconv.readers.records import Records, read_code
from modelconv.releases import Releases

_HIGHEST_VERSION = 10
_LONGEST_NOTE = 64
# A debug record is a pickle of source ranges, each led by its place in the code. 1.4 starts the
# first at 0, and 1.3 after the header of the record.
_FIRST_RANGE = re.compile(rb"\x80\x02\(?(?:(?P<at_zero>K\0)|[KMJ])")

# Only the heads of a few records are looked at, however large the archive is.
_RECORDS_TRIED = 16
_HEAD_BYTES = 1 << 16

# How a debug record starts: with a table of strings, or with a first range that has a tag or none.
_DEBUG_FORMATS = (
    (rb"\x80\x02X\x18\0\0\0FORMAT_WITH_STRING_TABLE", "1.12-"),
    (rb"\x80\x02\(K\0X\0\0\0\0q\0h\0K\0\x87q\x01K\0K\0\x87K\0\x87", "1.9-1.11"),
    (rb"\x80\x02\(K\0X\0\0\0\0q\0h\0K\0\x87q\x01K\0K\0\x87\x86", "1.5-1.8"),
)
_CODE_SIGNS = (
    (rb"(?: :|->) NoneType\b", "1.9-"),
    (rb" : None\n|-> None:\n", "1.5-1.8"),
    (rb"\n +(?:\w+ =|return) torch\.(?:add|sub)_?\([^\n]{1,200}, alpha=1\)\n", "1.5-1.8"),
    (rb'RaiseException\([^\n]{1,200}, "builtins\.\w+"\)\n', "1.12-"),
    (rb"\n  _is_full_backward_hook : ", "1.8-"),
    # From 1.10 on, a member is first read into a variable of its name.
    (rb"\(self\.[a-zA-Z]\w*\)\.forward\(|torch\.\w+\(\w+, self\.(?:weight|bias)[,)]", "1.5-1.9"),
    (rb"\n    ([a-zA-Z]\w*) = self\.\1\n(?:[^\n]*\n){0,4}?[^\n]*\(\1\)\.forward\(", "1.10-"),
    # It also began to annotate a variable that one branch gives a narrower type.
    (rb"\n {4,99}\w+ : Optional\[[^\n=]{1,99} = ", "1.10-"),
    (rb" recompute_scale_factor\d+ = True\n", "1.5-1.9"),
    # The saved copies of torch's own functions have the parameters of their time.
    (rb"def interpolate\([^)]{1,600}\n +antialias: bool=False\)", "1.11-"),
    (rb'def cross_entropy\([^)]{1,600}reduction: str="mean"\)', "1.5-1.9"),
    (rb"def cross_entropy\([^)]{1,600}label_smoothing: float=0\.\)", "1.10-"),
    (rb"torch\._convolution\([^\n]{1,300}\], \d+, (?:\w+, ){3}\w+\)\n", "1.7-"),
    (rb"torch\._convolution\([^\n]{1,300}\], \d+, (?:\w+, ){2}\w+\)\n", "1.5-1.6"),
    (rb'RaiseException\("Exception"\)', "1.5-1.6"),
    (rb"\n  def __len__\(self: __torch__\.torch\.nn\.modules\.container\.", "1.7-"),
)
# A trace keeps its Python stack, and so the lines of torch that made it. `trace` has one for a
# module and another for a function. Two releases that share those differ in `_slow_forward`.
_FRAME = re.compile(rb"[/\\](?:_trace|__init__|module)\.py\((\d{1,4})\): (trace|_slow_forward)\n")
_FRAMES = {
    "2.0": "trace 794, trace 859",
    "1.13": "trace 759, trace 804",
    "1.12": "trace 750, trace 795",
    "1.10-1.11": "trace 741, trace 786",
    "1.11": "_slow_forward 1098",
    "1.10": "_slow_forward 1090",
    "1.9": "trace 735, trace 780",
    "1.7-1.8": "trace 733, trace 778",
    "1.6": "trace 953, trace 977",
}
# The lowest `version` that only these releases could write.
_VERSIONS = ((10, "1.12-"), (7, "1.11-"), (3, "1.6-"), (2, "1.5"))
# Once it had changed, an operator raised the `version` of a file that calls it to this.
_RAISED_VERSION = ((b" torch.linspace(", 7, "1.5-1.10"), (b" torch.gelu(", 10, "1.5-1.11"))


def releases_of(records: Records) -> Releases:
    """The releases that may have written the archive."""
    version = _version(records)
    if _is_ours(records):
        return Releases.of("2.13-")
    # 1.3 and 1.4 wrote version 1, and every release since 1.5 a higher one.
    return _later_range(records, version) if version > 1 else Releases.of(_early_release(records))


def _is_ours(records: Records) -> bool:
    """modelconv writes today's meanings under an early version. torch would add debug records."""
    has_ours = any(key.startswith("code/__torch__/modelconv/") for key in records.names("code"))
    return has_ours and not _code_keys(records, ".debug_pkl")


def _code_keys(records: Records, suffix: str) -> list[str]:
    return [key for key in records.names("code") if key.endswith(suffix)]


def unknown_version(records: Records) -> str:
    """Why the code cannot be taken, if its version is too new: each step changed an operator."""
    if (version := _version(records)) <= _HIGHEST_VERSION:
        return ""
    return (
        f"the archive has version {version}, and what code means is known only up to version"
        f" {_HIGHEST_VERSION}; look for a newer modelconv"
    )


def _version(records: Records) -> int:
    key = ".data/version" if ".data/version" in records else "version"
    text = records.read(key, _LONGEST_NOTE).strip()
    if not text.isdigit():
        raise damaged(f"record {key} holds no number")
    return int(text)


def check_byte_order(records: Records) -> None:
    if "byteorder" in records and records.read("byteorder", _LONGEST_NOTE).strip() != b"little":
        raise UnsupportedError(
            "its tensors are big-endian",
            "Load it with torch.jit.load on a little-endian machine, and save it again there.",
        )


def _early_release(records: Records) -> str:
    """1.3 or 1.4, by signs that survive unzipping. Both if the archive has no sign left."""
    for key in _code_keys(records, ".debug_pkl")[:_RECORDS_TRIED]:
        # No output needs these records, so damage to one is no error.
        with suppress(ModelConvError):
            if match := _FIRST_RANGE.match(records.read(key, limits.MAX_PICKLE_BYTES)):
                return "1.4" if match["at_zero"] else "1.3"
    # Where code is spread over several records, 1.3 imports one from another and 1.4 does not.
    with suppress(ModelConvError):
        copies = [records.get(key) for key in _code_keys(records, ".py")]
        if len(copies) > 1 and sum(copy.nbytes for copy in copies) <= limits.MAX_CODE_BYTES:
            imports = any("\nimport __torch__" in read_code(copy) for copy in copies)
            return "1.3" if imports else "1.4"
    return "1.3-1.4"


def _later_range(records: Records, version: int) -> Releases:
    """The releases that fit the signs. A sign that contradicts the surer ones is passed over."""
    releases = Releases.of("1.5-")
    for sign in _signs(records, version):
        releases = releases.shared_with(Releases.of(sign)) or releases
        if releases.first == releases.last or releases.first >= (2, 1):
            break  # no other sign could say more
    return releases


def _signs(records: Records, version: int) -> Iterator[str]:
    """The range that each sign points to, the surest first."""
    yield next(releases for lowest, releases in _VERSIONS if version >= lowest)
    yield "2.1-" if "byteorder" in records or ".data/serialization_id" in records else "1.5-2.0"
    if "traced_inputs.pkl" in records:
        yield "2.0-"
    debug = _heads(records, ".debug_pkl")
    yield from (found for sign, found in _DEBUG_FORMATS if any(re.match(sign, x) for x in debug))
    code = b"\n".join(_heads(records, ".py")).replace(b"\r\n", b"\n")
    yield from (found for call, least, found in _RAISED_VERSION if version < least and call in code)
    yield from (found for sign, found in _CODE_SIGNS if re.search(sign, code))
    frames = {(b"%s %s" % (name, at)).decode() for x in debug for at, name in _FRAME.findall(x)}
    yield from (found for found, own in _FRAMES.items() if frames.intersection(own.split(", ")))
    # Every module has had that hook since 1.8, unless it was frozen or stands for a function.
    if b"\n  training : bool" in code and b"class PlaceholderModule(" not in code:
        yield "1.8-" if b"\n  _is_full_backward_hook : " in code else "1.5-1.7"


def _heads(records: Records, suffix: str) -> list[bytes]:
    heads = []
    for key in _code_keys(records, suffix)[:_RECORDS_TRIED]:
        # Whatever needs the record reports its damage.
        with suppress(ModelConvError):
            heads.append(bytes(next(records.get(key).chunks(), b"")[:_HEAD_BYTES]))
    return heads
