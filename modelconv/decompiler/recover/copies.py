"""Finds a copy of a module's `forward` in other code, where the old compiler inlined it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.expansion import are_alike
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.recover import stateless
from modelconv.decompiler.syntax import IGNORED
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Statement, Var


def call_instead(plan: Plan) -> None:
    """Call each submodule's `forward`, wherever a copy of it stands."""
    for node in () if plan.states_boundaries else plan.root.walk():
        below = [x for x in node.walk() if x is not node and "forward" in x.methods]
        for name, old in node.methods.items():
            new = _as_chain(node, old) if node.is_list else old
            for inner in below:
                new = new if "weight_ih_l0" in inner.tensors else replace_copies(new, inner)
            if not walk.are_same(old.body, new.body) and expands_to(plan, old, new, set(below)):
                node.methods[name] = new


def expands_to(plan: Plan, old: Function, new: Function, opened: Container[Node]) -> bool:
    """Whether `new` is `old`, with the opened modules and weightless layers written out."""

    def read_as(expr: Expr) -> Expr:
        if syntax.calls(expr, "prim::device") and not isinstance(expr.operands[0], tree.Call):
            return tree.Const("device", expr.type)  # code that moves asks another tensor for it
        if isinstance(expr, syntax.LayerCall):
            owner = plan.owner(expr)
            found = None if owner.tensors or not owner.layer else (owner.layer, expr.operands[0])
        elif isinstance(expr, tree.Call) and syntax.is_tensor(expr) and expr.operands:
            owner = plan.nodes[(syntax.member_of(expr.get("train")) or [()])[0]]
            found = stateless.match(tree.Assign(Var(IGNORED, expr.type), expr), owner)
        else:
            return expr
        return syntax.make_call(repr(found[0]), expr.type, input=found[1]) if found else expr

    return are_alike(plan, old, new, opened, read_as=read_as)


def merge_traced_calls(plan: Plan) -> None:
    """Drop `forward1`, a trace's method for a second call, if it is the same as `forward`."""
    merged: set[tuple[object, str]] = set()

    def redirect(expr: Expr) -> Expr:
        if isinstance(expr, tree.MethodCall) and (syntax.path_of(expr.owner), expr.name) in merged:
            return replace(expr, name="forward")
        return expr

    for node in plan.root.bottom_up():
        for name, function in node.methods.items() if merged else ():
            node.methods[name] = function.having(
                walk.rewrite_block(function.body, redirect, tree.Self)
            )
        again = [name for name in node.methods if re.fullmatch(r"forward\d+", name)]
        for name in again if node.path and "forward" in node.methods else ():
            if are_alike(plan, node.methods[name], node.methods["forward"]):
                merged.add((node.path, name))
                del node.methods[name]


def _as_chain(node: Node, function: Function) -> Function:
    """Call a list's children in turn. Those without weights are told only by their place."""
    body, uses = function.body, walk.reads(function.body)
    for index, child in enumerate(node.children.values()):
        if index >= len(body):
            break
        if "forward" in child.methods:
            body = _replaced(body, index, child, uses) or body
        elif (found := stateless.match(body[index], child)) and found[0] == child.layer:
            call = syntax.calling_layer(body[index], child.path, found[1])
            body = (*body[:index], call, *body[index + 1 :])
        if syntax.modules_used(body[index]) != {child.path}:
            break
    return function.having(body)


def replace_copies(function: Function, node: Node) -> Function:
    """Call the `forward` of `node` in place of its copies. Only its members identify one."""
    if not any(map(syntax.modules_used, node.methods["forward"].body)):
        return function
    uses: Counter[str] = Counter()

    def visit(block: Block) -> Block:
        index = 0
        while index < len(block):
            if _Copy(node).fits(block, index):
                uses.update({} if uses else walk.reads(function.body))
                block = _replaced(block, index, node, uses) or block
            index += 1
        return tuple(walk.map_blocks(statement, visit) for statement in block)

    return function.having(visit(function.body))


def _replaced(block: Block, start: int, node: Node, uses: Counter[str]) -> Block | None:
    copy = _Copy(node)
    if not copy.fits(block, start) or (call := copy.call()) is None:
        return None
    stop = start + len(copy.pattern)
    inside, assigned = walk.reads(block[start:stop]), walk.assignments(block[start:stop])
    results = {target.name for target in walk.targets(call)}
    if any(uses[name] > inside[name] for name in assigned.keys() - results):
        return None
    # An argument that the copy assigns, or a result that it first reads, is no call's.
    if walk.reads((call,)).keys() & assigned.keys():
        return None
    return (*block[:start], call, *block[stop:])


class _Copy:
    """Compares statements with a `forward`, pairing the variables of the two."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._forward = node.methods["forward"]
        self.pattern = self._forward.body[:-1]
        self._parameters = {parameter.variable.name for parameter in self._forward.parameters}
        self._paired: dict[str, Expr] = {}

    def fits(self, block: Block, start: int) -> bool:
        found = block[start : start + len(self.pattern)]
        return bool(self.pattern) and self._blocks(self.pattern, found)

    def call(self) -> Statement | None:
        last = self._forward.body[-1]
        if not isinstance(last, tree.Return) or self._parameters - self._paired.keys():
            return None
        if self._parameters & walk.assignments(self.pattern).keys():
            return None
        operands = tuple(self._paired[each.variable.name] for each in self._forward.parameters)
        call = tree.MethodCall(syntax.module(self._node.path), "forward", operands, last.value.type)
        returned = syntax.parts(last.value)
        own = [x.name for x in returned if isinstance(x, Var) and x.name not in self._parameters]
        targets = tuple(x for x in map(self._paired.get, own) if isinstance(x, Var))
        if len(targets) != len(returned):
            return None
        if isinstance(last.value, tree.MakeTuple):
            return tree.Unpack(targets, call)
        return tree.Assign(targets[0], call)

    def _blocks(self, pattern: Block, found: Block) -> bool:
        return len(pattern) == len(found) and all(map(self._statements, pattern, found))

    def _statements(self, pattern: Statement, found: Statement) -> bool:
        if type(pattern) is not type(found) or isinstance(pattern, tree.Return):
            return False
        found = self._as_layer_call(pattern, found)
        if getattr(pattern, "exception", "") != getattr(found, "exception", ""):
            return False
        if isinstance(pattern, tree.SetAttr) and pattern.name != getattr(found, "name", None):
            return False
        ours, theirs = (walk.expressions(s) + walk.targets(s) for s in (pattern, found))
        return (
            len(ours) == len(theirs)
            and all(map(self._expressions, ours, theirs))
            and all(map(self._blocks, walk.blocks(pattern), walk.blocks(found)))
        )

    def _as_layer_call(self, pattern: Statement, found: Statement) -> Statement:
        """Read `relu(x)` as `self.relu(x)`, where the pattern has that."""
        call = walk.expressions(pattern)[0]
        if not isinstance(call, syntax.LayerCall):
            return found
        owner = next(n for n in self._node.walk() if n.path == call.owner.type.names)
        match = stateless.match(found, owner)
        if match is None or match[0] != owner.layer:
            return found
        return syntax.calling_layer(found, owner.path, match[1])

    def _expressions(self, pattern: Expr, found: Expr) -> bool:
        if isinstance(pattern, Var):
            return self._pair(pattern, found)
        if type(pattern) is not type(found) or syntax.shell(pattern) != syntax.shell(found):
            return False
        return all(map(self._expressions, walk.children(pattern), walk.children(found)))

    def _pair(self, variable: Var, found: Expr) -> bool:
        if variable.name == IGNORED:
            return found == variable
        if variable.name in self._paired:
            return self._paired[variable.name] == found
        is_argument = variable.name in self._parameters
        if not isinstance(found, Var | tree.Const if is_argument else Var):
            return False
        taken = (x.name for x in self._paired.values() if isinstance(x, Var))
        if not is_argument and isinstance(found, Var) and found.name in taken:
            return False
        self._paired[variable.name] = found
        return True
