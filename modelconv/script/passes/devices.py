"""Devices that a trace baked in follow the module, so that the result runs wherever it is put."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from modelconv.model import Module, Tensor
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Const, Expr, Function, Program, Statement
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build
from modelconv.script.passes.site import Site, Upgrade

_RULE = "module_device", "baked-in device made to follow the module"
# These operands must be on the CPU.
_CPU_ARGUMENTS = ("lengths", "batch_sizes")


def _is_gpu(device: str) -> bool:
    return device.partition(":")[0] not in ("", "cpu", "meta")


def _was_on_gpu(tensor: Tensor) -> bool:
    return _is_gpu(tensor.saved_device or tensor.device)


def _device_name(value: Expr | None) -> str:
    is_device = isinstance(value, Const) and value.type == types.DEVICE
    return str(build.literal(value)) if is_device else ""


def _has_device(node: Expr) -> bool:
    if isinstance(node, Call):
        return node.short_name == "cuda"
    return node.type.kind is Kind.DEVICE or isinstance(node, tree.TensorConstant)


def follow_module(program: Program, upgrade: Upgrade) -> Program:
    model = upgrade.model
    tensors = (*model.constants.values(), *(tensor for _, tensor in model.root.state()))
    devices = (_device_name(x) for x in walk.nodes(program) if x.type.kind is Kind.DEVICE)
    on_gpu = any(map(_was_on_gpu, tensors)) or any(map(_is_gpu, devices))

    def step(site: Site) -> Function:
        if not any(map(_has_device, walk.all_expressions(site.function.body))):
            return site.function
        path = () if isinstance(site.owner, str) else site.owner
        module = program.modules[path].module if path == site.owner else None
        return _follow(site, anchor(site.function, path, module), on_gpu)

    return upgrade.each(program, step)


def _weights(owner: Expr, module: Module) -> Iterator[Expr]:
    for name in (*module.parameters, *module.buffers):
        yield tree.GetAttr(owner, name, types.TENSOR)
    for name, child in module.submodules.items():
        kind = types.module_at((*owner.type.names, name))
        yield from _weights(tree.GetAttr(owner, name, kind), child)


def anchor(function: Function, path: tuple[str, ...], module: Module | None) -> Expr | None:
    """The tensor whose device is the module's: its first weight, or else its first input."""
    weights = _weights(tree.Self(types.module_at(path)), module) if module else iter(())
    inputs = (x.variable for x in function.parameters if x.variable.type == types.TENSOR)
    return next(weights, None) or next(inputs, None)


def _follow(site: Site, anchored: Expr | None, on_gpu: bool) -> Function:
    """Restate one method's devices. `cpu` was meant on a GPU, and elsewhere mostly was not."""
    stays = _meant_for_cpu(site.function)

    def module_device() -> Expr:
        return build.today("prim::device", anchored) if anchored else Const("cpu", types.DEVICE)

    def moved(value: Expr, may_move_from_cpu: bool) -> Expr:
        name = _device_name(value)
        if _is_gpu(name) or (name == "cpu" and may_move_from_cpu and anchored):
            site.note(*_RULE)
            return module_device()
        return value

    def expression(value: Expr, is_kept: bool) -> Expr:
        if isinstance(value, tree.TensorConstant):
            saved = site.upgrade.model.constants[value.index]
            follows = _was_on_gpu(saved) if on_gpu else bool(saved.shape)
            return replace(value, follows_module=follows and value.index not in stays)
        if isinstance(value, Call) and value.type == types.BOOL:  # a test of a device
            return value
        value = walk.map_children(value, lambda child: expression(child, is_kept))
        if isinstance(value, Call) and value.schema.name == "aten::cuda":
            site.note(*_RULE)
            return build.today("to", value["self"], module_device())
        if isinstance(value, Call) and (device := value.get("device")):
            return value.giving(device=moved(device, not on_gpu and not is_kept))
        return moved(value, False)

    def change(statement: Statement) -> Statement:
        is_kept = any(target.name in stays for target in walk.targets(statement))
        return walk.map_expressions(statement, lambda value: expression(value, is_kept))

    return site.rewritten(change)


def _meant_for_cpu(function: Function) -> set[str | int]:
    """The variables and constants that lengths are made of, and results moved to the CPU."""
    found: set[str | int] = set()
    returned: set[str | int] = set()

    def leaves(value: Expr) -> Iterator[str | int]:
        for node in walk.subexpressions(value):
            if isinstance(node, tree.Var) and node.type.kind is not Kind.INT:
                yield node.name
            elif isinstance(node, tree.TensorConstant):
                yield node.index

    for statement in reversed(list(walk.statements(function.body))):
        if isinstance(statement, tree.Return):
            returned.update(leaves(statement.value))
        if not isinstance(statement, tree.Assign | tree.Unpack):
            continue
        value, names = statement.value, {target.name for target in walk.targets(statement)}
        if isinstance(value, Call):
            lengths = [x for x in map(value.get, _CPU_ARGUMENTS) if x]
            found.update(leaf for operand in lengths for leaf in leaves(operand))
            if value.schema.name == "aten::to" and _device_name(value.get("device")) == "cpu":
                # `.cpu()` is traced in this form, with a layout.
                found |= names & returned if value.get("layout") else set()
                continue
            if lengths:
                continue
        if not found.isdisjoint(names):
            found.update(leaves(value))
    return found
