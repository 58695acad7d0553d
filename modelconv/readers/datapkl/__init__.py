"""The TorchScript archive of PyTorch 1.3 and later: data.pkl, constants.pkl and code/."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from modelconv import limits, script
from modelconv.errors import DamagedError, ModelConvError, UnsupportedError
from modelconv.model import Model, Tensor, tensors_in
from modelconv.readers import edits
from modelconv.readers.damage import FETCH_AGAIN, damaged, lost_tensor, salvaged
from modelconv.readers.datapkl.modules import TreeReader, checked_value
from modelconv.readers.datapkl.pickles import PickledModule, PickleReader, holds_weights
from modelconv.readers.datapkl.release import check_byte_order, releases_of, unknown_version
from modelconv.readers.members import check_keys
from modelconv.readers.records import Records
from modelconv.readers.views import ViewChecker
from modelconv.releases import Release, Releases
from modelconv.text import some_of

_Part = TypeVar("_Part")

_PRODUCERS = {"1.3 to 1.4": "1.3 or 1.4", "1.5 to 2.15": "1.5 or later"}


def read_archive(
    records: Records, *, salvage: bool = False, written_by: Releases | None = None
) -> Model:
    def dispensable(read: Callable[[], _Part], otherwise: _Part) -> _Part:
        try:
            return read()
        except salvaged(salvage):
            return otherwise

    check_byte_order(records)
    if "bytecode.pkl" in records and not records.names("code") and not salvage:
        raise UnsupportedError(
            "it is a PyTorch Mobile file that has only bytecode, and no code",
            "Convert the TorchScript file that it was made from. --salvage writes its tensors.",
        )
    releases = dispensable(lambda: releases_of(records), Releases.of("1.5-"))
    # A release of another layout is refused once the file is read.
    is_told = written_by and (written_by.last < (1, 5)) == (releases.last < (1, 5))
    release = Release(written_by if written_by and is_told else releases)
    later = not release.before("1.5")

    pickles, views = PickleReader(records, salvage), ViewChecker()
    pickled = pickles.read("data")
    if not isinstance(pickled, PickledModule):
        raise DamagedError("data.pkl holds no module", FETCH_AGAIN)
    tree = TreeReader(release, views, salvage)
    root = tree.read(pickled)
    limits.require(sum(1 for _ in root.state()), limits.MAX_TENSORS, "the number of tensors")
    check_keys(root)
    no_constants: dict[int, object] = {}
    table = dispensable(lambda: _constants(pickles, views, later), no_constants)
    constants = {index: value for index, value in table.items() if isinstance(value, Tensor)}
    # The bytecode of a mobile file has constants of its own.
    folders = ("data",) if "bytecode.pkl" in records else ("data", "constants")
    slips = dispensable(
        lambda: edits.ownerless_records(records, pickles.used, *folders), list[str]()
    )
    too_new = dispensable(lambda: unknown_version(records), "")
    model = Model(
        root=root,
        name=pickled.class_name.rpartition(".")[2],
        format="TorchScript archive",
        producer=f"PyTorch {_PRODUCERS.get(str(releases), releases)}",
        releases=releases,
        constants=constants,
        libraries={
            key.removeprefix("code/").removesuffix(".py").replace("/", "."): records.source(key)
            for key in (*records.names("code"), *pickles.code_keys())
            if key.endswith(".py")
        },
        extra_files=dispensable(records.extra_files, {}),
        checksummed=records.checksummed,
        open_keys=_open_keys(tree.doubtful, releases),
        warnings=(*tree.warnings, *filter(None, [too_new])),
        code_refusal=too_new,
        inputs=tuple(records.paths()),
    )
    model = edits.with_slips(model, [*tree.slips, *slips], constants, "CONSTANTS.c")
    if not later:
        return model
    try:
        model = _with_other_constants(model, table, views)
        _check_whole(model)
    except ModelConvError as error:
        if not salvage and not isinstance(error, UnsupportedError):
            raise
        if salvage:
            buffers = {**root.buffers, "*": lost_tensor("*", error)}
            return replace(model, root=replace(model.root, buffers=buffers))
        # It can still be inspected.
        refusal = f"{error.cause}. {error.advice}"
        return replace(model, warnings=(*model.warnings, error.cause), nothing_to_convert=refusal)
    return model


def _open_keys(keys: list[str], releases: Releases) -> str:
    if not keys:
        return ""
    last = "1.3" if releases.last < (1, 5) else "1.8"
    return (
        f"its state_dict depends on which of PyTorch {releases} wrote the file: up to {last} it"
        f" held {some_of(keys)} too"
    )


def _with_other_constants(model: Model, table: dict[int, Any], views: ViewChecker) -> Model:
    """Add the constants that are no tensors. Code that reads an unusable one is refused."""
    constants, others = dict(model.constants), {}
    for index in sorted(table.keys() - constants.keys()):
        try:
            others[index] = checked_value(table[index], f"CONSTANTS.c{index}", views)
        except ModelConvError:
            if holds_weights(table[index]):
                raise
    inside = dict.fromkeys(tensors_in(list(others.values())))
    constants.update(enumerate(inside, len(table)))
    return replace(model, constants=constants, other_constants=others)


def _constants(pickles: PickleReader, views: ViewChecker, later: bool) -> dict[int, object]:
    table = pickles.read("constants")
    if not isinstance(table, tuple):
        raise damaged("constants.pkl holds no table")
    limits.require(len(table), limits.MAX_TENSORS, "the number of constants")
    for index, value in enumerate(table):
        # Later releases keep lists, strings and packed weights here too.
        if isinstance(value, Tensor) or not later:
            views.check(value, f"tensor CONSTANTS.c{index}")
    return dict(enumerate(table))


def _check_whole(model: Model) -> None:
    texts = []
    if model.root.training is None:
        with suppress(ModelConvError):
            texts = list(script.sources(model).values())
    if any("prim.ConstantMKLDNNTensor(" in text for text in texts):
        raise UnsupportedError(
            "it was saved after optimize_for_inference, which leaves weights out of a file",
            "The file from before that step is needed. --salvage writes what is there.",
        )
