"""Which release `verify --against` should ask about a file, and how to install it."""

from __future__ import annotations

from modelconv.model import Model
from modelconv.releases import Release


def release_to_ask(model: Model) -> str | None:
    """The release whose meanings the code is given, as "1.2". PySyft's files have none."""
    if model.releases is None or model.is_message:
        return None
    return "{}.{}".format(*Release(model.releases).assumed)


def setup_command(release: str) -> str:
    """The command that makes the environment `old-torch`, with a fitting Python and numpy."""
    number = tuple(map(int, release.split(".")))
    python, numpy = ("3.11", "numpy") if number >= (2, 3) else ("3.8", "'numpy<1.20'")
    python = "3.7" if number < (1, 5) else python
    return (
        f"micromamba create -y -p ./old-torch -c conda-forge python={python} pip"
        f" && old-torch/bin/pip install 'torch=={release}.*' {numpy}"
    )
