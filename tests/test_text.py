import pytest

from modelconv import text


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("größe 权重", "größe 权重"),
        ("a\x1b[2Jb", r"a\x1b[2Jb"),
        ("a\r\nb", r"a\r\nb"),
        ("\u202egpj", r"\u202egpj"),
        ("\udc80", r"\udc80"),
    ],
)
def test_printable(raw, shown):
    assert text.printable(raw) == shown


@pytest.mark.parametrize(
    ("nbytes", "shown"),
    [(1, "1 byte"), (1023, "1,023 bytes"), (1536, "1.5 KiB"), (5 << 30, "5.0 GiB")],
)
def test_byte_size(nbytes, shown):
    assert text.byte_size(nbytes) == shown


def test_some_of_counts_the_rest():
    assert text.some_of(list("abcde")) == "'a', 'b', 'c' and 2 more"
