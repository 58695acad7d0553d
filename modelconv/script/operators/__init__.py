"""What the old releases and today's accept: schemas, overloads and the allow-list."""


def per_rank(names: str) -> str:
    """The operator names with each `#` as 1, 2 and 3."""
    return " ".join(dict.fromkeys(name.replace("#", n) for name in names.split() for n in "123"))
