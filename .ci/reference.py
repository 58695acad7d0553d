"""usage: reference.py CHECK.PY ARGUMENT...

Runs the conformance suite's judge on the reference evaluator, in place of a converted file.
"""

import importlib.util
import sys
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

import modelconv
from modelconv import script
from modelconv.api.prepare import open_prepared
from modelconv.runtime.reference import Reference
from modelconv.script.quantization.forms import for_code

spec = importlib.util.spec_from_file_location("check", sys.argv.pop(1))
judge = importlib.util.module_from_spec(spec)
spec.loader.exec_module(judge)


class AsModule:
    def __init__(self, reference):
        self.state_dict = reference.state_dict
        self.__call__ = self._reference = reference

    def named_parameters(self, remove_duplicate):
        modules = self._reference.program.modules.items()
        keys = {".".join((*path, x)) for path, code in modules for x in code.module.parameters}
        return [(key, tensor) for key, tensor in self.state_dict().items() if key in keys]

    def __getattr__(self, name):
        attributes = self._reference.attributes()
        return attributes[name] if name in attributes else partial(self._reference.run, name)


def compiled(source, written_by=None):
    with open_prepared(source, written_by=written_by) as model:
        program = script.upgrade(for_code(model, dequantize=False)[0])
        return Reference(program), (*model.warnings, *program.warnings)


def check(path, case, reports):
    source = path.parent / case.get("file", f"{path.stem}.pt")
    try:
        reference, warnings = compiled(source)
    except modelconv.ModelConvError as error:
        if "written-by" not in str(error):
            raise
        reference, warnings = compiled(source, case["producer"])
    reports.append(SimpleNamespace(warnings=warnings))
    judge.check_module(AsModule(reference), case, np.load(path.with_suffix(".npz")))


def in_this_process(path, case, to):
    """As the judge's `isolated`, which spends most of its time on forking."""
    reports = []
    floats = (torch.float32, torch.float64) if "tolerance" in case else ()
    try:
        with mock.patch.dict(judge.TOLERANCE, dict.fromkeys(floats, case.get("tolerance"))):
            check(path, case, reports)
    except Exception as error:
        text = " ".join(str(error).split())[:220]
        return f"{judge.verdict(error, reports, case)}: {type(error).__name__}: {text}"
    return ""


judge.isolated = in_this_process
sys.argv += ["--to", "python"]
sys.exit(judge.main())
