"""Which record holds the code of which module."""

from functools import cache

from modelconv.errors import DamagedError
from modelconv.model import Source
from modelconv.readers.members import described
from modelconv.readers.records import Records, check_key, read_code


class CodeRecords:
    """PyTorch names a record after the module's path, joined by underscores.

    `a.b` and `a_b` thus get one name, which the zip holds twice, in the order of the walk.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._copies = cache(records.copies)
        self._claims: dict[str, list[str]] = {}

    def claim(self, key: str, prefix: str) -> Source:
        """The code of the next module, depth first. `prefix` is what its keys start with."""
        check_key(key)
        claims = self._claims.setdefault(key, [])
        position = len(claims)
        claims.append(prefix)
        return Source(key, lambda: self._read(key, position))

    def _read(self, key: str, position: int) -> str:
        claims, copies = self._claims[key], self._copies(key)
        if not copies:
            raise self._records.missing(key)
        if len(copies) == len(claims):
            return read_code(copies[position])
        first, last = claims[0], claims[-1]
        if len(copies) == 1 and first.replace(".", "_") != last.replace(".", "_"):
            return read_code(copies[0])
        if len(copies) > len(claims):
            raise DamagedError(
                f"the zip holds {len(copies)} records named {key}",
                "Unzip it, keep the right one, and convert the folder.",
            )
        raise DamagedError(
            f"{described(first)} and {described(last)} each had a record named {key},"
            " and unzipping has lost one",
            "Convert the original zip, or only the weights.",
        )
