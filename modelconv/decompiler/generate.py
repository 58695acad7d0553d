"""From a model to the text of model.py and the data beside it."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from types import CodeType

from modelconv.decompiler import passes
from modelconv.decompiler.emit import support
from modelconv.decompiler.emit.classes import Classes
from modelconv.decompiler.emit.data import Data
from modelconv.decompiler.emit.loader import WEIGHTS, Loader
from modelconv.decompiler.emit.names import Names
from modelconv.decompiler.plan import UNNAMED, Plan
from modelconv.decompiler.recover import twins
from modelconv.errors import LimitError, UnsupportedError
from modelconv.frozen import frozen
from modelconv.model import Model, Tensor
from modelconv.script.ir import tree
from modelconv.silence import warnings_ignored
from modelconv.text import printable

_PICKLING = ("__getstate__", "__setstate__")
_SETTER = re.compile(r"__\w+_setter")


@frozen
class Generated:
    source: str
    # What each file beside model.py holds.
    files: Mapping[str, Mapping[str, object]]
    names: Names
    # The rules that fired, and where it may behave otherwise than its source.
    changes: tuple[str, ...]
    warnings: tuple[str, ...]
    # A method, and not only a constructor, reads one of the files.
    reads_when_run: bool


def generate(model: Model, program: tree.Program) -> Generated:
    """The code of a model that has no saved state left to restore."""
    plan, names, root = _rewritten(model, program, recovers=True)
    if not plan.places_agree():
        plan, names, root = _rewritten(model, program, recovers=False)
    names.free_unused()
    data = Data(plan, names)
    classes = Classes(data)
    records = dict(classes.records())
    modules = classes.modules(root)
    body = "\n\n\n".join([*modules, *Loader(data).functions(root)])
    helpers = {name: helper.source for name, helper in plan.program.helpers.items()}
    try:
        preamble = support.preamble(body, helpers, records, classes.functions())
        source = f"{_docstring(model, root)}\n\n{preamble}\n\n\n{body}\n"
        compiled(source, "model.py")
    except SyntaxError as error:
        if "too many" not in error.msg:
            raise
        raise LimitError(f"its code is nested too deeply for Python: {error.msg}") from error
    renamings = tuple(text for members in names.members.values() for text in members.renamings())
    changes, cautions = tuple(map(str, plan.program.changes)), plan.program.warnings + renamings
    files: dict[str, Mapping[str, object]] = {WEIGHTS: _weights(model), **data.files}
    return Generated(source, files, names, changes, cautions, reads_when_run=data.has_file(None))


def _rewritten(model: Model, program: tree.Program, recovers: bool) -> tuple[Plan, Names, str]:
    """The plan after the passes, the names in its file, and the name of the root's class."""
    plan = Plan(program, model.releases)
    called = plan.methods_called()
    for node, name in product(plan.nodes.values(), _PICKLING):
        if (node.path, name) not in called:
            node.methods.pop(name, None)
    for node in plan.nodes.values():
        # A property without a setter refuses too.
        for name in filter(_SETTER.fullmatch, list(node.methods)):
            if (node.path, name) not in called and isinstance(
                node.methods[name].body[0], tree.Raise
            ):
                del node.methods[name]
    names, saved = Names(plan), plan.root.saved_class
    root = names.new_class(*(name for name in (saved, model.name) if name not in UNNAMED), "Model")
    # A class that is named later is used only in an `__init__`, where no variable can hide it.
    plan.reserved = frozenset(names.globals)
    twins.merge(plan)
    names.name_functions()
    for step in passes.PASSES:
        if recovers or step.is_essential:
            step.run(plan)
    return plan, names, root


def compiled(source: str, filename: str) -> CodeType:
    # A branch that never runs may do what Python warns of, such as to index None.
    with warnings_ignored():
        return compile(source, filename, "exec", dont_inherit=True)


def _docstring(model: Model, root: str) -> str:
    release = re.fullmatch(r"[A-Za-z0-9 .,]{1,30}", model.producer)
    origin = f" from a model saved with {release[0]}" if release else ""
    return f'"""{root}, converted{origin} by modelconv."""'


def _weights(model: Model) -> OrderedDict[str, Tensor]:
    weights: OrderedDict[str, Tensor] = OrderedDict()
    buffers = {tensor for _, module in model.root.walk() for tensor in module.buffers.values()}
    for key, tensor in model.root.state():
        if key in weights:
            raise UnsupportedError(f"two tensors have the key '{printable(key)}'")
        # A parameter gets its flag from the code, and a buffer from here.
        weights[key] = tensor if tensor in buffers else replace(tensor, requires_grad=False)
    return weights
