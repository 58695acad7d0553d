"""Which of a model's values stand in several places, or lie in the memory of another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from modelconv.decompiler.plan import Node, Plan
from modelconv.model import Instance, Tensor, Value, parts, tensors_in
from modelconv.script.analysis.aliases import Aliases, reads_container, shared_operands
from modelconv.script.ir import tree
from modelconv.script.ir.types import Kind, alternatives


class Sharing:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.nodes = [node for node in plan.nodes.values() if not node.original]
        # By id, how many places hold each tensor, list, dict and object.
        self._places: Counter[int] = Counter()
        # The weights, attributes and constants that reach into each piece of memory.
        self._users: dict[Hashable, set[Hashable]] = defaultdict(set)
        for node in self.nodes:
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            for name, value in (*node.tensors.items(), *attributes.items()):
                self._count(value, (node, name))
        for index, tensor in plan.program.constants.items():
            self._users[memory_of(tensor)].add(index)
        self._parameters = {x for node in self.nodes for x in node.module.parameters.values()}
        self._given_parameters = {node for node in self.nodes if node.may_be_given_parameters}

    def _count(self, value: Value, user: Hashable) -> None:
        if isinstance(value, Tensor | Instance | list | dict):
            self._places[id(value)] += 1
            if self._places[id(value)] > 1:
                return
        match value:
            case Tensor():
                self._users[memory_of(value)].add(user)
            case Instance(_, fields):
                self._count(tuple(fields.values()), user)
            case dict():
                self._count((*value, *value.values()), user)
            case list() | tuple():
                for item in value:
                    self._count(item, user)

    def is_repeated(self, value: object) -> bool:
        return self._places[id(value)] > 1

    def shares_memory(self, value: object) -> bool:
        if not isinstance(value, Tensor) or not value.numel:
            return False
        return len(self._users[memory_of(value)]) > 1

    def is_involved(self, value: Value) -> bool:
        """Whether the value or a part of it is shared, so that its module cannot make it alone."""
        return self.has_shared_parts((value,))

    def has_shared_parts(self, value: Value) -> bool:
        inside = (part for part, depth in parts(value) if depth)
        return any(self.is_repeated(part) or self.shares_memory(part) for part in inside)

    def is_stateful(self, node: Node) -> bool:
        """Whether a plain nn.Module would lose track of its tensors, in `.to()` or assignments."""
        values = [attribute.value for attribute in node.attributes.values()]
        if any(tensors_in([x for x in values if not isinstance(x, Tensor)])):
            return True
        held = [*node.module.buffers.values(), *tensors_in(values)]
        if node in self._given_parameters or not self._parameters.isdisjoint(held):
            return True
        # Only the root sees every place of a tensor.
        if node.path or self._given_parameters:
            return not node.path
        return any(
            self.is_repeated(x) and x not in self._parameters
            for each in self.nodes
            for x in tensors_in([each.module.buffers, *(y.value for y in each.attributes.values())])
        )


def mark_assigned_tensors(plan: Plan) -> None:
    """Mark the modules that may be given a Parameter. Renaming variables would hide that."""
    for function, statement in plan.setters():
        node = plan.owner(statement)
        is_parameter = statement.name in node.module.parameters
        if not is_parameter and _may_be_old_tensor(statement.value, function):
            (node.original or node).may_be_given_parameters = True


def _may_be_old_tensor(value: tree.Expr, function: tree.Function) -> bool:
    if not any(kind.kind in (Kind.TENSOR, Kind.ANY) for kind in alternatives(value.type)):
        return False
    call = Aliases(function).definition(value)
    return call is None or reads_container(call) or bool(shared_operands(call))


def memory_of(tensor: Tensor) -> Hashable:
    return tensor.storage, tensor.dtype, tensor.device
