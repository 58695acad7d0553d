"""Compares a converted model with what the release that wrote its source computes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.releases import version
from modelconv.runtime.examples import Example, Question, what_the_code_shows
from modelconv.runtime.running import Arguments, gist, quietly, reason, run
from modelconv.runtime.values import copied, dense, differences, map_leaves, spell, tensors
from modelconv.verification.compare import CALLS, Comparison, record
from modelconv.verification.converted import Converted, opened
from modelconv.verification.interpreter import Interpreter
from modelconv.verification.original import Subject

# Of the arguments and results of submodules, which are held to find the first that differs.
_MOST_RECORDED_BYTES = 1 << 30


def compare_against(
    model: Model, file: Path, path: Path, format: str, question: Question, old: Interpreter
) -> Comparison:
    """Run `file` in `old` and `path` here. Nothing checks the code of either."""
    with quietly():
        subject = Subject(model, question.method)
        candidates = [x for alike in subject.examples(question) for x in alike]
        request: dict[str, object] = {"file": str(file.absolute()), "method": subject.method}
        reply = old.ask({**request, "examples": [x.arguments() for x in candidates]})
        example = candidates[reply["index"]]
        if "fails" in reply:
            cause = (
                f"it does not run on {example} in torch {reply['torch']}: {gist(reply['fails'])}"
            )
            raise OptionError(cause, what_the_code_shows(subject.program))
        result = Comparison(methods=[subject.method], example=example, other_torch=reply["torch"])
        result.warnings += _other_release(model, reply["torch"])
        converted = opened(path, format, question.method)
        if isinstance(converted, str):
            result.differences.append(converted)
            return result
        _compare(reply, converted, example, question.tolerance, result)
        if result.differences and reply["is_random"]:
            result.warnings.append("the model draws random numbers, which differ between releases")
        elif result.differences and result.outputs:
            _locate(converted, example, request, old, question.tolerance, result)
    return result


def _other_release(model: Model, torch_version: str) -> list[str]:
    if model.releases is None or version(torch_version) in model.releases:
        return []
    return [
        f"the file has the signs of PyTorch {model.releases}, and torch {torch_version} may give"
        " it another meaning than the release that wrote it"
    ]


def _compare(
    reply: dict[str, Any],
    converted: Converted,
    example: Example,
    tolerance: float | None,
    result: Comparison,
) -> None:
    wanted = dict(zip(CALLS, (reply["result"], reply["second"]), strict=False))
    try:
        call = converted.fresh()[1]
        found = [map_leaves(dense, run(call, example.arguments()).result) for _ in wanted]
    except Exception as error:
        result.differences.append(f"it fails on {example}: {reason(error)}")
        return
    if not any(differences([found[1], reply["second"]], [found[0], reply["result"]], "")):
        del wanted[CALLS[1]]
    for (name, want), got in zip(wanted.items(), found, strict=False):
        result.differences += record(got, want, name, converted, tolerance, result.outputs)


def _locate(
    converted: Converted,
    example: Example,
    request: dict[str, object],
    old: Interpreter,
    tolerance: float | None,
    result: Comparison,
) -> None:
    """Name the first submodule that differs, by calling each old one on the new one's arguments."""
    calls = _calls_of_submodules(converted, example)
    answers: dict[str, Sequence[torch.Tensor]] = {}
    if calls:
        with suppress(OptionError):
            given = {path: arguments for path, (arguments, _) in calls.items()}
            answers = old.ask({**request, "submodules": given})["results"]
    # A trace may have given a submodule other results than its class had.
    comparable = [x for x in answers if [*map(spell, answers[x])] == [*map(spell, calls[x][1])]]
    for path in comparable:
        if any(differences(calls[path][1], answers[path], "", tolerance)):
            result.first_differing_module = path
            return
    result.warnings.append(
        f"the {len(comparable)} submodules that both sides can run alone agree, so the difference"
        " arises outside them"
        if comparable
        else "no submodule can be run alone on both sides, so the difference cannot be located"
    )


def _calls_of_submodules(
    converted: Converted, example: Example
) -> dict[str, tuple[Arguments, list[torch.Tensor]]]:
    """The arguments and the resulting tensors of each submodule's first call."""
    calls: dict[str, tuple[Arguments, list[torch.Tensor]]] = {}
    started: dict[str, Arguments] = {}
    room = _MOST_RECORDED_BYTES

    def before(path: str, _: object, arguments: Arguments, named: dict[str, object]) -> None:
        nonlocal room
        if path not in started and not named and room > 0:
            started[path] = copied(arguments)
            room -= 2 * sum(tensor.nbytes for tensor in tensors(arguments))

    def after(path: str, _: object, __: object, returned: object) -> None:
        if path in started and path not in calls:
            calls[path] = started[path], tensors(copied(returned))

    if converted.format != "python":
        return calls
    module, entry = converted.fresh()
    for path, submodule in module.named_modules():
        if path:
            submodule.register_forward_pre_hook(partial(before, path), with_kwargs=True)
            submodule.register_forward_hook(partial(after, path))
    run(entry, example.arguments())
    return calls
