"""Chooses the method to run. Everything after this knows it as `forward`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from modelconv.errors import OptionError, UnsupportedError
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Expr, Function, Program
from modelconv.text import printable


def entered_by(program: Program, method: str | None) -> Program:
    """The program in which `method` is `forward`, and any old `forward` has that one's name."""
    root, name = program.modules[()], method or "forward"
    if name not in root.methods and (function := _of_a_submodule(program, name)):
        root = replace(root, methods={"forward": function}, pre_hooks=(), hooks=())
        return replace(program, modules={**program.modules, (): root})
    if name not in root.methods:
        raise _no_such_method(program, name, is_chosen=bool(method))
    if name == "forward":
        return program
    swapped = {name: "forward", "forward": name}

    def call(expr: Expr) -> Expr:
        if isinstance(expr, tree.MethodCall) and expr.owner.type == types.module_at(()):
            return replace(expr, name=swapped.get(expr.name, expr.name))
        return expr

    methods: Mapping[str, Function] = {
        (new := swapped.get(old, old)): replace(x, name=new, body=walk.rewrite_block(x.body, call))
        for old, x in root.methods.items()
    }
    # Hooks belong to a call of the module, which is one of `forward`.
    root = replace(root, methods=methods, pre_hooks=(), hooks=())
    return replace(program, modules={**program.modules, (): root})


def _of_a_submodule(program: Program, dotted: str) -> Function | None:
    """A method of the root that only calls one such as `encoder.forward`."""
    *path, name = dotted.split(".")
    code = program.modules.get(tuple(path))
    if not code or name not in code.methods:
        return None
    owner: Expr = tree.Self(types.module_at(()))
    for part in path:
        owner = tree.GetAttr(owner, part, types.module_at((*owner.type.names, part)))
    method = code.methods[name]
    call = tree.MethodCall(
        owner, name, tuple(x.variable for x in method.parameters), method.returns
    )
    return replace(method, name="forward", body=(tree.Return(call),))


def public_methods(program: Program) -> list[str]:
    return [name for name in program.modules[()].methods if not name.startswith("__")]


def _no_such_method(program: Program, name: str, is_chosen: bool) -> Exception:
    cause = printable(f"the model has no method `{name}` to run")
    children = ((path[0], code) for path, code in program.modules.items() if len(path) == 1)
    inner = [f"{child}.forward" for child, code in children if "forward" in code.methods]
    if not (methods := public_methods(program) or inner[:3]):
        return UnsupportedError(cause, "It has none at all. Use --to state-dict for its weights.")
    advice = printable(f"Choose one with --method: {', '.join(methods)}.")
    if is_chosen:
        return OptionError(cause, advice)
    return UnsupportedError(cause, f"{advice} Or use --to python, which keeps every method.")
