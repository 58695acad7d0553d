"""Words and numbers for messages."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """`text` on one line, with everything that a terminal could act on shown as an escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """As `printable`, but line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def counted(count: int, noun: str) -> str:
    """As "1 tensor" or "1,200 tensors"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(nbytes: int) -> str:
    """As "12 bytes" or "1.5 MiB"."""
    if nbytes < 1024:
        return counted(nbytes, "byte")
    units = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min((nbytes.bit_length() - 1) // 10, len(units))
    return f"{nbytes / 1024**power:,.1f} {units[power - 1]}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = ", ".join(f"'{printable(name)}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
