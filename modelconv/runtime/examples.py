"""The arguments to run a model on: the caller's own, or made up to fit `--input`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from modelconv.errors import OptionError
from modelconv.model import DType
from modelconv.runtime.data_files import Given, with_data
from modelconv.runtime.running import Arguments, reason
from modelconv.runtime.specs import Specs, TensorSpec
from modelconv.runtime.values import copied, dtype_name, leaves, map_leaves, spell
from modelconv.script.evaluate.shapes.dry_run import DryRun
from modelconv.script.evaluate.shapes.values import Shaped
from modelconv.script.inputs.description import Description
from modelconv.script.inputs.signature import usual_dtype
from modelconv.script.ir import types, walk
from modelconv.script.ir.tree import Call, Function, Program
from modelconv.script.ir.types import Kind, Type
from modelconv.text import counted, printable

# The sizes to try for a named axis. An axis that comes first is taken for a batch.
_BATCH_SIZES = (2, 3, 4, 8)
_OTHER_SIZES = (16, 64, 224, 256)
# float32 holds every integer up to here.
_LARGE = 2**24
_WIDE_BOUNDS = {
    "int64": ((-9, 0), (_LARGE, 2**31), (-(2**31), -_LARGE)),
    "int32": ((-9, 0), (_LARGE, 2**31 - 1), (-(2**31) + 1, -_LARGE)),
    "int16": ((-9, 0), (-(2**15) + 1, 2**15)),
    "int8": ((-9, 0), (-127, 128)),
}
_PYTHON_TYPES: dict[Kind, type | tuple[type, ...]] = {
    Kind.TENSOR: torch.Tensor,
    Kind.INT: int,
    Kind.FLOAT: float,
    Kind.NUMBER: (int, float),
    Kind.BOOL: bool,
    Kind.STR: str,
    Kind.LIST: (list, tuple),
    Kind.TUPLE: (list, tuple),
    Kind.DICT: Mapping,
}


@dataclass(frozen=True)
class Question:
    """What to run, as the caller says it. With no inputs, a search finds some."""

    texts: Sequence[str] = ()
    example_inputs: Arguments | None = None
    method: str | None = None
    # For floats, in place of that of their dtype.
    tolerance: float | None = None

    @property
    def has_inputs(self) -> bool:
        return bool(self.texts) or self.example_inputs is not None


@dataclass(frozen=True)
class Example:
    # The names of the parameters, and the arguments with a TensorSpec for each tensor to make up.
    names: tuple[str, ...]
    specs: Arguments
    sizes: Mapping[str, int] = field(default_factory=dict)
    # Values that nearly every operator accepts, as a probability, a divisor or a length.
    tame: bool = False
    # The code differentiates, so it runs with gradients, which its arguments need too.
    gradients: bool = False
    # A seed other than 0 gives other values, and varies the caller's tensors too.
    seed: int = 0
    # A factor and a shift for every float.
    distortion: tuple[float, float] = (1, 0)

    def arguments(self) -> Arguments:
        """New tensors on every call, with the same values."""
        generator = torch.Generator().manual_seed(self.seed)

        def made(leaf: object) -> object:
            value = self._tensor(leaf, generator) if isinstance(leaf, TensorSpec) else copied(leaf)
            given = leaf.data if isinstance(leaf, TensorSpec) else leaf
            if self.seed and isinstance(given, torch.Tensor):
                value = _varied(value, generator)
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                if self.distortion != (1, 0):
                    value = value * self.distortion[0] + self.distortion[1]
                value.requires_grad_(self.gradients)
            return value

        try:
            return tuple(map_leaves(made, self.specs))
        except (RuntimeError, ValueError) as error:
            raise OptionError(f"cannot make the example inputs: {reason(error)}") from error

    def resized(self, name: str, size: int) -> Example:
        return replace(self, sizes={**self.sizes, name: size})

    def widened(self) -> Iterator[Example]:
        """Examples with negative or large values in one tensor of integers that has no range."""
        for index, spec in enumerate(map(as_spec, self.leaves())):
            if spec and not spec.bounds:
                for bounds in _WIDE_BOUNDS.get(spec.dtype.name, ()):
                    changed = self.leaves()
                    changed[index] = TensorSpec(tuple(self.shape(spec)), spec.dtype, bounds)
                    yield self.with_leaves(changed)

    def leaves(self) -> list[Any]:
        return [leaf for _, leaf in self.named_leaves()]

    def with_leaves(self, new: Iterable[object]) -> Example:
        remaining = iter(new)
        return replace(self, specs=map_leaves(lambda _: next(remaining), self.specs))

    def named_leaves(self) -> Iterator[tuple[str, Any]]:
        for name, spec in zip(self.names, self.specs, strict=True):
            yield from leaves(spec, name)

    def spelled(self) -> tuple[str, ...]:
        """Each tensor and value, as "x: float32[1, 3]"."""
        return tuple(printable(f"{name}: {self._spelled(x)}") for name, x in self.named_leaves())

    def __str__(self) -> str:
        return ", ".join(map(self._spelled, self.leaves())) or "no arguments"

    def _spelled(self, leaf: object) -> str:
        if isinstance(leaf, TensorSpec):
            return f"{leaf.dtype.name}{self.shape(leaf)}"
        return spell(leaf)

    def shape(self, spec: TensorSpec) -> list[int]:
        return [self.sizes[axis] if isinstance(axis, str) else axis for axis in spec.axes]

    def _tensor(self, spec: TensorSpec, generator: torch.Generator) -> torch.Tensor:
        shape, dtype = self.shape(spec), getattr(torch, spec.dtype.name)
        if spec.data is not None:
            data: torch.Tensor = copied(spec.data)
            for axis, size in enumerate(shape):
                if size != data.size(axis):
                    data = data.index_select(axis, torch.arange(size) % data.size(axis))
            if size := self.sizes.get(spec.longest, 0):
                data = data.masked_fill(data == spec.data.max(), size).clamp(max=size)
            return data
        if dtype.is_floating_point or dtype.is_complex:
            tensor = torch.empty(shape, dtype=dtype)
            if spec.bounds or self.tame:
                return tensor.uniform_(*(spec.bounds or (0.1, 0.9)), generator=generator)
            return tensor.normal_(generator=generator)
        usual = (0, 2) if dtype in (torch.bool, torch.uint8) else (0, 10)
        low, high = map(math.ceil, spec.bounds or ((1, 2) if self.tame else usual))
        return torch.randint(low, high, shape, dtype=dtype, generator=generator)


def as_spec(leaf: object) -> TensorSpec | None:
    """A spec as it is, and one for a dense tensor of the caller's."""
    if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_quantized:
        dtype = DType.__members__.get(dtype_name(leaf))
        return dtype and TensorSpec(tuple(leaf.shape), dtype, data=leaf)
    return leaf if isinstance(leaf, TensorSpec) else None


def _varied(given: Any, generator: torch.Generator) -> torch.Tensor:
    """Other values of a similar range, so that the model is likely to take them."""
    if given.layout != torch.strided or given.is_quantized or not given.numel():
        return given  # type: ignore[no-any-return]
    if given.is_floating_point() or given.is_complex():
        return torch.empty_like(given).uniform_(0.1, 0.5, generator=generator).add_(given / 2)
    low, high = min(int(given.min()), 0), max(int(given.max()), 1)
    return torch.empty_like(given).random_(low, min(high + 1, 2**63 - 1), generator=generator)


def examples(
    program: Program, texts: Sequence[str], example_inputs: Arguments | None
) -> list[list[Example]]:
    """The examples to try in turn until one runs: by size, and within a size by their values."""
    forward = program.modules[()].methods["forward"]
    if texts and example_inputs is not None:
        raise OptionError("both inputs and example_inputs are given", "Give one of the two.")
    items = with_data(texts, forward.parameters) + [Given(x) for x in example_inputs or ()]
    _check_count(program, forward, len(items))
    variables = [parameter.variable for parameter in forward.parameters[: len(items)]]
    names = tuple(variable.name for variable in variables)
    calls = (x for x in walk.nodes(program) if isinstance(x, Call))
    gradients = any(call.short_name in ("grad", "backward") for call in calls)
    specs = Specs(usual_dtype(program))
    arguments = tuple(
        _checked(x.value, y.type, y.name) if isinstance(x, Given) else specs.argument(x, y)
        for x, y in zip(items, variables, strict=True)
    )
    made_up = [leaf for _, leaf in leaves(arguments, "") if isinstance(leaf, TensorSpec)]
    inner = {axis for spec in made_up for axis in spec.axes[1:]}
    candidates: list[dict[str, int]] = []
    for batch, other in zip(_BATCH_SIZES, _OTHER_SIZES, strict=True):
        sizes = {x: size or (other if x in inner else batch) for x, size in specs.axes.items()}
        candidates += [] if sizes in candidates else [sizes]
    arguments = _as_asked(program, arguments, candidates) if made_up else arguments
    kinds = (False, True) if made_up else (False,)
    return [[Example(names, arguments, x, tame, gradients) for tame in kinds] for x in candidates]


def _as_asked(program: Program, specs: Arguments, candidates: list[dict[str, int]]) -> Arguments:
    """The specs with the dtypes and the ranges of indices that the code asks for."""

    def shaped(sizes: dict[str, int], leaf: Any) -> object:
        if isinstance(leaf, TensorSpec):
            return Shaped(tuple(Example((), (), sizes).shape(leaf)), demands=leaf.demands)
        return Shaped(tuple(leaf.shape)) if isinstance(leaf, torch.Tensor) else leaf

    def typed(leaf: object) -> object:
        if not isinstance(leaf, TensorSpec) or not (asked := leaf.demands):
            return leaf
        bounds = leaf.bounds or ((0, asked.rows) if asked.rows else None)
        return replace(leaf, dtype=asked.dtype or leaf.dtype, bounds=bounds)

    for sizes in candidates:
        if not DryRun(program, map_leaves(partial(shaped, sizes), specs), {}).misfit:
            break
    return tuple(map_leaves(typed, specs))


def needs_arguments(program: Program) -> bool:
    return any(x.default is None for x in program.modules[()].methods["forward"].parameters)


def what_the_code_shows(program: Program) -> str:
    return "\n".join(["The code shows:", *(f"  {line}" for line in Description(program).lines())])


def how_to_give_inputs(program: Program) -> str:
    return (
        f"Give one --input for each parameter, in order.\n"
        "A name in place of a size, as in batch,3,224,224:float32, makes that axis dynamic.\n"
        f"{what_the_code_shows(program)}"
    )


def _check_count(program: Program, forward: Function, count: int) -> None:
    most = len(forward.parameters)
    least = sum(parameter.default is None for parameter in forward.parameters)
    if least <= count <= most:
        return
    takes = counted(most, "argument") if least == most else f"{least} to {most} arguments"
    if not most:
        raise OptionError("the method takes no arguments", "Leave out --input.")
    cause = f"the method takes {takes}, and {count} {'is' if count == 1 else 'are'} given"
    raise OptionError(cause, how_to_give_inputs(program))


def _checked(value: object, kind: Type, name: str) -> object:
    """A caller's argument, in the container types that the code declares."""
    if value is None and kind.kind is Kind.OPTIONAL:
        return None
    kind = types.required(kind)
    if kind.kind is Kind.FLOAT and type(value) is int:
        return float(value)
    fits = isinstance(value, _PYTHON_TYPES.get(kind.kind, object))
    if isinstance(value, list | tuple) and kind.kind is Kind.TUPLE:
        fits = len(value) == len(kind.args)
    if not fits:
        found = spell(value) if isinstance(value, list | tuple) else f"a {type(value).__name__}"
        raise OptionError(printable(f"the example for {name} is {found}, and not a {kind}"))
    if isinstance(value, torch.Tensor) and value.is_meta:
        raise OptionError(printable(f"the example for {name} is a meta tensor, and has no values"))
    if kind.kind not in _PYTHON_TYPES:  # Any, a Union or a class
        return value
    if isinstance(value, Mapping):
        return {key: _checked(x, kind.args[-1], f"{name}[{key!r}]") for key, x in value.items()}
    if isinstance(value, list | tuple):
        kinds = kind.args * (len(value) if kind.kind is Kind.LIST else 1)
        items = [_checked(x, kinds[i], f"{name}[{i}]") for i, x in enumerate(value)]
        return items if kind.kind is Kind.LIST else tuple(items)
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value
