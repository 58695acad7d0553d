"""The check that all code passes first: known syntax, known names and known operators only.

It sees every line, dead ones too. Whether a member exists is for the typer to say.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from typing import Any

from modelconv import limits
from modelconv.script.frontend.archive import Archive, Record, bases_of
from modelconv.script.frontend.parser import dotted, spelled
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE, Offence, module_title
from modelconv.script.operators.libraries import refusal

# Beside names, literals, attributes, calls, assignments, lists and tuples.
_SYNTAX = frozenset(
    "FunctionDef arguments arg Return AugAssign AnnAssign For While If Expr Pass BoolOp BinOp"
    " UnaryOp IfExp Dict Compare keyword Subscript Slice With withitem".split()
)
_SIGNS = (ast.expr_context, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)
_GLOBALS = frozenset(
    "annotate uninitialized unchecked_cast getattr fork range print int float bool str len min max"
    " abs inf nan Tensor List Tuple Dict Optional Future Device number Scalar NoneType"
    " Any Union Final Await Generator complex isinstance list tuple sorted awaitable".split()
)
_BASES: tuple[list[str], ...] = (
    [],
    ["Module"],
    ["NamedTuple"],
    ["Enum"],
    ["Interface"],
    ["ModuleInterface"],
)
HOOK_LISTS = ("__forward_pre_hooks__", "__forward_hooks__")
# They compute nothing: they wait for a GPU, or label a stretch of code for the profiler.
_LABELS = "_record_function_enter _record_function_enter_new _record_function_exit".split()
DROPPED = (
    "cuda::synchronize",
    *(f"profiler::{x}" for x in (*_LABELS, "_call_end_callbacks_on_jit_fut")),
)
# Forked work runs in place, so these give their operand.
WAITS = ("aten::wait", "prim::awaitable_wait", "prim::awaitable_nowait")
# What the typer reads as syntax, whatever the operator table says.
_INTRINSICS = frozenset(
    {
        "aten::device",
        *WAITS,
        "prim::RaiseException",
        "prim::unchecked_unwrap_optional",
        *DROPPED,
    }
)
_FORMAT_DUNDERS = frozenset({"__init__", "__new__", "__getstate__", "__setstate__"})
# A script class may overload these. They are harmless in Python too.
_OPERATOR_DUNDERS = re.compile(
    r"__(add|sub|mul|truediv|pow|mod|neg|and|or|xor|eq|ne|lt|le|gt|ge|len|bool|int|float|str"
    r"|contains|getitem|setitem|delitem|call|enter|exit|invert|lshift|rshift|matmul|floordiv|abs|repr"
    r"|i(add|sub|mul|truediv|mod|pow|and|or|xor)|r(add|sub|mul|truediv))__"
)


def operator_name(parts: list[str]) -> str | None:
    """The operator that `torch.NAME` or `ops.NAMESPACE.NAME` spells."""
    match parts:
        case ["torch", name]:
            return f"aten::{name}"
        case ["torch", "autograd", "grad" | "backward" as name]:
            return f"aten::{name}"
        case ["ops", namespace, name] | ["torch", "ops", namespace, name]:
            return f"{namespace}::{name}"
    return None


def is_forbidden_dunder(name: str) -> bool:
    return (
        name.startswith("__")
        and name.endswith("__")
        and name not in _FORMAT_DUNDERS
        and not _OPERATOR_DUNDERS.fullmatch(name)
    )


class Check:
    """The result of checking every record of an archive."""

    def __init__(self, archive: Archive) -> None:
        self.offences: list[Offence] = []
        # The members and fields that any code assigns to.
        self.assigned_members: set[str] = set()
        # Those that it names in any way.
        self.members: set[str] = set()
        self.operators: set[str] = set()
        self._archive = archive
        self._where = ""
        self._seen: set[ast.Module] = set()
        users: dict[str, str] = {}
        for path, module in archive.model.root.walk():
            if module.code:
                self._record(archive.record(module.code), module_title(path), {})
            elif module.class_name:
                users.setdefault(module.class_name, module_title(path))
        for qualifier, source in archive.model.libraries.items():
            record = archive.record(source)
            titles = {name: users.get(f"{qualifier}.{name}", "") for name in record.definitions}
            self._record(record, record.name, titles)

    def _record(self, record: Record, where: str, titles: dict[str, str]) -> None:
        if record.tree in self._seen and not self.offences:
            return
        self._seen.add(record.tree)
        self._where = where
        self._once(record.tree.body)
        for node in record.tree.body:
            self._where = where
            match node:
                case ast.Assign([ast.Name("op_version_set")], ast.Constant(0 | 1)):
                    pass
                case ast.Import(names) if all(x.name.startswith("__torch__") for x in names):
                    pass
                case ast.FunctionDef():
                    self._function(node)
                case ast.ClassDef(decorator_list=[], keywords=[]):
                    self._where = titles.get(node.name) or where
                    self._class(node)
                case _:
                    self._unknown_syntax(node)

    def _class(self, node: ast.ClassDef) -> None:
        if (bases := bases_of(node)) not in _BASES:
            self._offend(f"class {node.name}", "this kind of class is not handled", node)
        self._once(node.body)
        for member in node.body:
            match member:
                case ast.AnnAssign(value=None) | ast.Pass():
                    pass
                case ast.FunctionDef(name) if not bases and is_forbidden_dunder(name):
                    pass  # no code can call it, and no output has it
                case ast.FunctionDef():
                    self._function(member)
                case ast.AnnAssign(value=ast.expr() as value):
                    self._function(value)
                case ast.Assign([ast.Name(name)], value) if name in HOOK_LISTS or bases == ["Enum"]:
                    self._function(value)
                case ast.Assign([ast.Name(name)]):
                    self._offend(name, "no saved class sets this name; is it misspelt?", member)
                case _:
                    self._unknown_syntax(member)

    def _once(self, nodes: Iterable[ast.AST]) -> None:
        """Refuse a name that is given twice, where Python would take the last."""
        first: dict[str, ast.AST] = {}
        for node in nodes:
            name = getattr(node, "name", None) or getattr(node, "arg", None)
            # 1.0.0 can name a second parameter `self`, and 1.2.0 define a class again, alike.
            if not name or name == "self" or first.setdefault(name, node) is node:
                continue
            if not isinstance(node, ast.ClassDef) or ast.dump(node) != ast.dump(first[name]):
                self._offend(spelled(name), "it is given twice", node)

    def _function(self, function: ast.AST) -> None:
        """Check a function, or a value that a class declares."""
        bound: set[str] = set()
        read: list[ast.Name] = []
        self._visit([function], 0, bound, read)
        for name in read:
            if name.id not in bound and name.id not in _GLOBALS and not self._archive.find(name.id):
                self._offend(spelled(name.id), "it is no name of the script language", name)

    def _visit(self, nodes: list[Any], depth: int, bound: set[str], read: list[ast.Name]) -> None:
        if depth > limits.MAX_CODE_DEPTH and nodes:
            raise limits.exceeded(limits.MAX_CODE_DEPTH, "the code's nesting", WEIGHTS_ADVICE)
        for node in nodes:
            kind = type(node)
            if kind is ast.Name:
                read.append(node) if type(node.ctx) is ast.Load else bound.add(node.id)
            elif kind is ast.Attribute:
                if self._attribute(node):
                    self._visit([node.value], depth + 1, bound, read)
            elif kind is ast.Call:
                self._call(node)
                self._visit([node.func, *node.args, *node.keywords], depth + 1, bound, read)
            elif kind is ast.Assign:
                self._visit([*node.targets, node.value], depth + 1, bound, read)
            elif kind is not ast.Constant or isinstance(node.value, bytes):
                self._visit(self._parts(node, bound), depth + 1, bound, read)

    def _parts(self, node: ast.AST, bound: set[str]) -> list[ast.AST]:
        """Check a rarer kind of node, and give the parts that need checking too."""
        if isinstance(node, ast.List | ast.Tuple):
            return list(node.elts)
        if isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.FunctionDef):
            bound.add(node.name)
        if type(node).__name__ not in _SYNTAX or not _is_plain(node):
            self._unknown_syntax(node)
            return []
        if isinstance(node, ast.FunctionDef):
            self._member(node.name, node)
            self._once(node.args.args)
        return [child for child in ast.iter_child_nodes(node) if not isinstance(child, _SIGNS)]

    def _call(self, node: ast.Call) -> None:
        self._once(node.keywords)
        if isinstance(node.func, ast.Name) and node.func.id == "getattr":
            match node.args:
                case [_, ast.Constant(str(name))]:
                    self._member(name, node)
                case _:
                    self._offend("getattr", "its name must be a literal", node)

    def _attribute(self, node: ast.Attribute) -> bool:
        parts = dotted(node) or [""]
        if parts[0] in ("torch", "ops"):
            name = operator_name(parts)
            if name is None:
                self._offend(".".join(parts), "it is no operator", node)
            elif name not in _INTRINSICS and (reason := refusal(name, self._archive.model)):
                self._offend(name, reason, node)
            self.operators.add(name or "")
            return False
        if parts[0] == "CONSTANTS" and len(parts) == 2:
            return False
        if isinstance(node.ctx, ast.Store):
            self.assigned_members.add(spelled(node.attr))
        if parts[0] == "__torch__":
            for part in parts[1:]:
                self._member(part, node)
            return False
        self._member(node.attr, node)
        return True

    def _member(self, name: str, node: ast.AST) -> None:
        self.members.add(spelled(name))
        if name.endswith("__") and is_forbidden_dunder(name):
            self._offend(name, "it reaches Python itself", node)

    def _unknown_syntax(self, node: ast.AST) -> None:
        self._offend(f"{type(node).__name__} syntax", "saved code has no such form", node)

    def _offend(self, what: str, reason: str, node: ast.AST) -> None:
        self.offences.append(Offence(what, reason, getattr(node, "lineno", 0), self._where))


def _is_plain(node: ast.AST) -> bool:
    """Whether a known kind of node keeps to the forms that the typer reads."""
    match node:
        case ast.FunctionDef():
            given = node.args
            return not (
                node.decorator_list
                or given.vararg
                or given.kwarg
                or given.kwonlyargs
                or given.posonlyargs
            )
        case ast.For() | ast.While():
            return not node.orelse
        case ast.With():
            return len(node.items) == 1
        case ast.keyword():
            return node.arg is not None
        case ast.Dict():
            return None not in node.keys
    return True
