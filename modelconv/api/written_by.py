"""The release that a file counts as. With `written_by` the user names it, where the file cannot."""

import re
from dataclasses import replace

from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.releases import VERSIONS, Release, Releases, version

# The releases that share a format. A file always shows which of these it is from.
LATER = Releases.of("1.5-")
_FAMILIES = (Releases.of("1.0-1.2"), Releases.of("1.3-1.4"), LATER)
_RELEASE = re.compile(r"[0-9]\.[0-9]{1,2}(\.[0-9]{1,2})?(\+[\w.]+)?")


def as_release(value: object) -> str | None:
    """The release as "1.8", also for "1.8.1" and for the text of `torch.__version__`."""
    if value is None:
        return None
    if not (isinstance(value, str) and _RELEASE.fullmatch(value) and version(value) in VERSIONS):
        known = Releases(VERSIONS[0], VERSIONS[-1])
        advice = f'Name one of {known} as text, such as "1.8" or "1.8.1".'
        raise OptionError(f"{value!r} is no release of PyTorch that saved TorchScript", advice)
    return str(Releases.of(value))


def settles(release: str, possible: Releases) -> bool:
    """Whether `release` is one of several that may have written a file."""
    return possible.first != possible.last and version(release) in possible


def as_written_by(model: Model, release: str | None) -> Model:
    """The model with `release` in place of those that its file points to."""
    if release is None:
        return model
    if model.releases is None:
        idle = "the file shows no release that --written-by could settle, so it has no effect"
        return replace(model, warnings=(*model.warnings, idle))
    family = next(family for family in _FAMILIES if model.releases.last in family)
    if version(release) not in family:
        cause = f"PyTorch {release} cannot have written it: its format is that of {family}"
        raise OptionError(cause, "Name one of those with --written-by, or leave that out.")
    warnings = list(model.warnings)
    if version(release) not in model.releases:
        warnings.append(
            f"the file has the signs of PyTorch {model.releases}, but it is read as a file of"
            f" {release}, as --written-by says"
        )
    return replace(model, releases=Releases.of(release), warnings=tuple(warnings))


def as_last_loaded(model: Model) -> Model:
    """The model with what its releases leave open as torch's last loader decided it."""
    doubt = [f"{model.open_keys}, and in torch's last loader not"] if model.open_keys else []
    warnings = (*model.warnings, *doubt)
    return replace(model, open_keys="", follows_last_loader=True, warnings=warnings)


def release_to_ask(model: Model) -> str | None:
    """The release whose meanings the code is given, as "1.2". PySyft's files have none."""
    if model.releases is None or model.is_message:
        return None
    return "{}.{}".format(*Release(model.releases).assumed)
