"""Chooses what to run where the caller names neither a method nor an input."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from modelconv import script
from modelconv.errors import NotRunError, OptionError
from modelconv.model import Model
from modelconv.runtime.examples import Question
from modelconv.script.inputs.entry import public_methods
from modelconv.script.ir import tree, types, walk
from modelconv.text import printable
from modelconv.verification.compare import Comparison, compare_runs


def compare_methods(model: Model, path: Path, format: str, question: Question) -> Comparison:
    """Run each entry point, up to one that differs. Only `forward` is certain to be run."""
    passed: list[Comparison] = []
    left_out: dict[str, OptionError] = {}
    for name in entry_points(script.upgrade(model)):
        try:
            found = compare_runs(model, path, format, replace(question, method=name))
        except OptionError as error:
            if name == "forward":
                raise NotRunError(error.cause, error.advice) from error
            left_out[name] = error
            continue
        if found.differences:
            prefix = "" if name == "forward" else printable(f"in {name}, ")
            return replace(found, differences=[prefix + text for text in found.differences])
        passed.append(found)
    reasons = [printable(f"{name} was not run: {x.cause}") for name, x in left_out.items()]
    if not passed:
        advice = "Give --method and --input, or leave" if reasons else "Leave"
        cause = reasons[0] if reasons else "the model has no method to run"
        raise NotRunError(cause, f"{advice} out --run to compare the weights alone.")
    warnings = [*(text for found in passed for text in found.warnings), *reasons]
    return replace(passed[0], warnings=warnings, methods=[x.methods[0] for x in passed])


def entry_points(program: tree.Program) -> list[str]:
    """`forward`, and then the root's methods that the code does not call itself."""
    root = program.modules[()]
    calls = (x for x in walk.nodes(program) if isinstance(x, tree.MethodCall))
    called = {x.name for x in calls if x.owner.type == types.module_at(())} - {"forward"}
    names = [x for x in public_methods(program) if x not in (*called, *root.pre_hooks, *root.hooks)]
    return sorted(names, key=lambda name: name != "forward")
