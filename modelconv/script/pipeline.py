"""The way of the code: parse, check and type it, and then run the passes in their order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from modelconv.model import Model
from modelconv.releases import Release, Releases
from modelconv.script.analysis.origins import Origins
from modelconv.script.frontend.allow_list import Check
from modelconv.script.frontend.archive import Archive
from modelconv.script.frontend.classes import exemplars
from modelconv.script.frontend.refusals import refuse
from modelconv.script.frontend.typer.library import MustPaste
from modelconv.script.frontend.typer.program import ArchiveContext
from modelconv.script.ir.tree import Function, Program
from modelconv.script.operators import QUANTIZED
from modelconv.script.passes import (
    devices,
    functions,
    halves,
    instances,
    repeats,
    scatter,
    sizes,
    strides,
)
from modelconv.script.passes.dead_code import remove_dead_code
from modelconv.script.passes.simplify import simplify
from modelconv.script.passes.site import Site, Upgrade
from modelconv.script.rules.contexts import infer_facts
from modelconv.script.rules.engine import apply_rules

Run = Callable[[Program, Upgrade], Program]
_ATTEMPTS = 3


class Pass(NamedTuple):
    name: str
    # The releases whose code it is right for.
    releases: str
    run: Run


def _each(step: Callable[[Site], Function]) -> Run:
    return lambda program, upgrade: upgrade.each(program, step)


def _find_writes(program: Program, upgrade: Upgrade) -> Program:
    upgrade.written_results = Origins(program).written()
    return program


def _lower_quantized(program: Program, upgrade: Upgrade) -> Program:
    if not upgrade.is_quantized:
        return program
    from modelconv.script.quantization.lowering import lower

    return lower(program, upgrade)


PASSES = (
    Pass("functions", "1.5-", functions.describe_calls),
    Pass("dead-code", "1.0-", _each(lambda site: remove_dead_code(site.function))),
    Pass("repeats", "1.6-", repeats.merge_across_modes),
    Pass("halves", "1.0-", _each(halves.widen)),
    Pass("facts", "1.0-", infer_facts),
    Pass("sizes", "1.0-", _each(sizes.lower_sizes)),
    Pass("copies", "1.0-", _each(lambda site: simplify(site.function))),
    Pass("writes", "1.0-1.8", _find_writes),
    Pass("strides", "1.0-2.0", strides.keep_strides),
    Pass("devices", "1.0-", devices.follow_module),
    Pass("quantized", "1.0-", _lower_quantized),
    Pass("scatter", "1.0-", _each(scatter.restate)),
    Pass("rules", "1.0-", _each(apply_rules)),
    Pass("simplify", "1.0-", _each(lambda site: simplify(site.function))),
    Pass("instances", "1.0-", instances.instantiate),
)


def stages(model: Model) -> Iterator[tuple[str, Program]]:
    """The program as it is typed, and then after each pass, by that one's name.

    It starts again if a free function turns out not to stay one, and at last with all pasted.
    """
    archive = Archive(model)
    check = Check(archive)
    if check.offences:
        raise refuse(check.offences)
    # Each quantized layer has scales of its own, which the code of the others depends on.
    is_quantized = any(map(QUANTIZED.fullmatch, check.operators))
    # Before 1.5, most results depend on the strides and dtypes of the code around them.
    keeps = not is_quantized and model.releases is not None and model.releases.first >= (1, 5)
    pasted: set[str] = set()
    for _ in range(_ATTEMPTS if keeps else 0):
        try:
            yield from _stages(archive, check, is_quantized, pasted)
            return
        except MustPaste as error:
            if not error.names:
                break
            pasted.update(error.names)
    yield from _stages(archive, check, is_quantized, None)


def _stages(
    archive: Archive, check: Check, is_quantized: bool, pasted: set[str] | None
) -> Iterator[tuple[str, Program]]:
    model = archive.model
    release = Release(model.releases or Releases.of("1.2"))
    classes = exemplars(archive, check.members, shared=not is_quantized)
    upgrade = Upgrade(model, release, classes, check.assigned_members, is_quantized=is_quantized)
    context = ArchiveContext(archive, release, check.assigned_members, upgrade.exemplars, pasted)
    yield "typer", (program := context.program())
    upgrade.finals = context.finals
    upgrade.warnings.update(context.warnings)
    if context.forks:
        upgrade.changes["fork", "forked work run in place"] = context.forks
    for name, releases, run in PASSES:
        if release.possible.shared_with(Releases.of(releases)):
            before, program = program, run(program, upgrade)
            # A rule may have refused for want of a literal that a function gives.
            if upgrade.to_paste or (upgrade.offences and before.functions):
                raise MustPaste(*upgrade.to_paste)
            if upgrade.offences:
                raise refuse(upgrade.offences)
            yield name, program
