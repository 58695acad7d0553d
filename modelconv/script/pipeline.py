"""The way of the code: parse, check, type, simplify, upgrade."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from modelconv.errors import CodeError, LimitError
from modelconv.model import Model, Release
from modelconv.script.analysis.aliases import Aliases
from modelconv.script.analysis.inference import Inference
from modelconv.script.analysis.origins import Origins, Owner
from modelconv.script.analysis.ties import Ties
from modelconv.script.frontend.allow_list import Check
from modelconv.script.frontend.archive import Archive
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE, Offence, module_title, refuse
from modelconv.script.frontend.typer.helper_library import helpers_of
from modelconv.script.frontend.typer.program import ArchiveContext
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Change, Function, Program
from modelconv.script.passes import devices, sizes, strides
from modelconv.script.passes.dead_code import remove_dead_code
from modelconv.script.passes.simplify import simplify
from modelconv.script.passes.site import Site, Upgrade
from modelconv.script.rules.engine import apply_rules

Step = Callable[[Function, Owner], Function]


def upgrade(model: Model) -> Program:
    if model.release is Release.LATER:
        cause = "the code of archives from PyTorch 1.5 and later is not handled yet"
        raise CodeError(cause, WEIGHTS_ADVICE)
    try:
        return _upgrade(model)
    except RecursionError:
        raise LimitError("the code's calls are nested too deeply", WEIGHTS_ADVICE) from None


def _upgrade(model: Model) -> Program:
    archive = Archive(model)
    check = Check(archive)
    if check.offences:
        raise refuse(check.offences)
    state = Upgrade(model, Release.V1_2 if model.release is None else model.release)
    context = ArchiveContext(archive, state.release, check.assigned_members)
    program = _each(context.program(), lambda function, _: remove_dead_code(function))
    if context.forks:
        state.changes["fork", "forked work run in place"] = context.forks
    state.written_constants = _written_constants(program)
    inference = Inference(program, state, check.assigned_members)
    on_gpu = devices.saved_on_gpu(model, program)
    at_the_source = any(map(strides.depends_on_strides, walk.functions(program)))
    offences: list[Offence] = []

    def with_facts(function: Function, owner: Owner) -> Function:
        function = inference.annotate(function, is_entry=owner == ())
        if (simpler := simplify(function)) != function:  # with fewer branches, more is known
            function = inference.annotate(simpler, is_entry=owner == ())
        return simplify(sizes.lower_sizes(Site(state, function)))

    program = _each(program, with_facts)
    origins = Origins(program)
    state.written_results = origins.written()
    ties = Ties(origins, state.release)
    state.warnings.update(dict.fromkeys(ties.warnings()))
    behind_ties = ties.sources()

    def step(function: Function, owner: Owner) -> Function:
        path, module = (
            ((), None) if isinstance(owner, str) else (owner, program.modules[owner].module)
        )
        site = Site(state, function)
        function = strides.keep_strides(site, owner == (), at_the_source, behind_ties)
        anchor = devices.anchor(function, path, module)
        function = devices.follow_module(Site(state, function), anchor, on_gpu)
        function, found = apply_rules(Site(state, function))
        where = f"class {owner}" if isinstance(owner, str) else module_title(owner)
        offences.extend(replace(offence, where=where) for offence in found)
        return simplify(function)

    upgraded = _each(program, step)
    if offences:
        raise refuse(offences)
    used = {
        node.index
        for function in walk.functions(upgraded)
        for node in _nodes(function)
        if isinstance(node, tree.TensorConstant)
    }
    return replace(
        upgraded,
        helpers=helpers_of(walk.functions(upgraded)),
        constants={index: model.constants[index] for index in sorted(used)},
        changes=tuple(Change(*rule, places) for rule, places in state.changes.items()),
        warnings=tuple(state.warnings),
    )


def _each(program: Program, step: Step) -> Program:
    def methods(found: tree.ModuleCode | tree.ScriptClass, owner: Owner) -> dict[str, Function]:
        return {name: step(function, owner) for name, function in found.methods.items()}

    # Submodules first, so that what is known of their results is ready for their callers.
    modules = {
        path: replace(code, methods=methods(code, path))
        for path, code in reversed(list(program.modules.items()))
    }
    classes = {name: replace(x, methods=methods(x, name)) for name, x in program.classes.items()}
    return replace(program, modules=dict(reversed(modules.items())), classes=classes)


def _nodes(function: Function) -> list[tree.Expr]:
    defaults = (parameter.default for parameter in function.parameters if parameter.default)
    inside = [node for default in defaults for node in walk.subexpressions(default)]
    return [*inside, *walk.all_expressions(function.body)]


def _written_constants(program: Program) -> set[int]:
    written = set()
    for function in walk.functions(program):
        constants = [x for x in _nodes(function) if isinstance(x, tree.TensorConstant)]
        if constants:
            aliases = Aliases(function)
            written |= {constant.index for constant in constants if aliases.is_written(constant)}
    return written
