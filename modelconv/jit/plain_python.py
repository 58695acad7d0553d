"""The functions of `torch.jit` that compiled code. With the old arguments, they leave it Python.

As before, a module's result is another module with the same tensors, so that its modes and
attributes are its own. Users' pickles name `Fixed` and `Function`.
"""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import MethodType
from typing import Any, Self, get_type_hints

import torch
from torch import nn

from modelconv.jit.origin import ORIGIN
from modelconv.jit.script_module import CANNOT_SAVE, MARK, refuse_to_save
from modelconv.runtime.arguments import converted
from modelconv.runtime.stand_in import Plain

_strategy = [("DYNAMIC", 20)]


class Function:
    """Unlike a plain function, and like a compiled one, it takes no `self` from a class."""

    save = save_to_buffer = refuse_to_save

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function)
        self._function, self.name = function, getattr(function, "__name__", "")

    def __call__(self, /, *arguments: object, **named: object) -> object:
        return self._function(*arguments, **named)


def _taking_declared_types(function: Callable[..., object]) -> Callable[..., object]:
    """A compiled function took a shape for a list, and a tensor or an int for a float."""
    kinds: dict[str, object] = {}
    with suppress(Exception):  # an annotation is any expression
        kinds = get_type_hints(function)
    names = list(inspect.signature(function).parameters)

    def taken(name: str, value: object) -> object:
        # Lists are not copied, since compiled functions shared them with each other.
        is_convertible = name in kinds and isinstance(value, tuple | int | torch.Tensor)
        return converted(value, kinds[name]) if is_convertible else value

    @functools.wraps(function)
    def call(*arguments: object, **named: object) -> object:
        if torch.compiler.is_compiling() or torch._C._is_tracing():  # sizes must stay symbols
            return function(*arguments, **named)
        given = *map(taken, names, arguments), *arguments[len(names) :]
        return function(*given, **{name: taken(name, x) for name, x in named.items()})

    return call


class Fixed(Plain):
    """A traced or frozen module, which runs in the mode that it had then."""

    def __init__(self, module: nn.Module, preserved: Iterable[str] = ()) -> None:
        super().__init__()
        shared = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules", "training")
        vars(self).update({name: getattr(module, name) for name in shared}, _inner=module)
        vars(self)["_preserved"] = frozenset(preserved)

    def forward(self, /, *arguments: object, **named: object) -> object:
        return self._inner(*arguments, **named)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def __getattr__(self, name: str) -> Any:
        if name in CANNOT_SAVE and ORIGIN not in vars(self._inner):
            return refuse_to_save  # YOLO's models have a list that is called `save`
        if not name.startswith("__") and hasattr(vars(self).get("_inner"), name):
            return getattr(self._inner, name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_preserved", ()):
            setattr(self._inner, name, value)
        else:
            super().__setattr__(name, value)


class _Twins:
    """Copies modules and their containers, and shares all else. `deepcopy` would pickle them."""

    def __init__(self, *, prepares: bool = False, freezes: bool = False) -> None:
        self._prepares, self._freezes = prepares, freezes
        # By id, with the original, which keeps its id from being used again.
        self._made: dict[int, tuple[object, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # for a container that holds itself
            self._made[id(value)] = value, self._new(value)
        return self._made[id(value)][1]

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, set):
            return kind(map(self, value))
        if kind in (dict, OrderedDict):
            return kind((key, self(item)) for key, item in value.items())
        if kind is torch.jit.Attribute:
            return self(value.value)
        if kind is MethodType:
            return MethodType(value.__func__, self(value.__self__))
        if kind is nn.Parameter and self._freezes:
            return nn.Parameter(value.detach(), requires_grad=False)
        if isinstance(value, nn.Module) and (self._freezes or not _is_compiled(value)):
            return self._module(value)
        return value

    def _module(self, given: Any) -> nn.Module:
        module = _prepared(given) if self._prepares else given
        is_root = len(self._made) == 1
        twin: nn.Module = object.__new__(type(module))
        self._made[id(given)], self._made[id(module)] = (given, twin), (module, twin)
        if not _is_compiled(module):
            # The root's own `save` would write something else. A submodule's may be in use.
            vars(twin).update(
                {x: y for x, y in CANNOT_SAVE.items() if is_root or not hasattr(module, x)}
            )
            vars(twin).update({MARK: True}, original_name=type(module).__name__)
        vars(twin).update(self(vars(module)))
        return twin


def _is_compiled(value: object) -> bool:
    return isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction | Function)


def _prepared(value: Any) -> Any:
    return value.__prepare_scriptable__() if hasattr(value, "__prepare_scriptable__") else value


def script(
    obj: Any,
    optimize: object = None,
    _frames_up: int = 0,
    _rcb: object = None,
    example_inputs: object = None,
) -> Any:
    if isinstance(obj, nn.Module):
        return _Twins(prepares=True)(obj)
    obj = obj if inspect.isclass(obj) else _prepared(obj)
    is_function = inspect.isfunction(obj) or inspect.ismethod(obj)
    return Function(_taking_declared_types(obj)) if is_function else obj


def script_method(fn: Any) -> Any:
    return fn


def interface(obj: Any) -> Any:
    return obj


def trace(func: Any, example_inputs: object = None, *_: object, **__: object) -> Any:
    owner = getattr(func, "__self__", None)
    if isinstance(owner, nn.Module) and func.__name__ == "forward":
        func = owner
    if _is_compiled(func):
        return func
    return Fixed(_Twins()(func)) if isinstance(func, nn.Module) else Function(func)


def trace_module(mod: nn.Module, inputs: object, *_: object, **__: object) -> Any:
    return trace(mod)


def freeze(
    mod: nn.Module, preserved_attrs: Iterable[str] | None = None, optimize_numerics: bool = True
) -> nn.Module:
    if mod.training:
        raise RuntimeError("Only a module in eval mode can be frozen. Call .eval() on it first.")
    inner = mod._inner if isinstance(mod, Fixed) else mod
    return Fixed(_Twins(freezes=True)(inner), preserved_attrs or ()).eval()


def optimize_for_inference(mod: nn.Module, other_methods: Iterable[str] | None = None) -> nn.Module:
    return freeze(mod.eval())


def set_fusion_strategy(strategy: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Nothing is fused. Callers restore the strategy that it returns."""
    previous, _strategy[:] = _strategy.copy(), strategy
    return previous


def fork(func: Callable[..., object], *args: object, **kwargs: object) -> torch.futures.Future[Any]:
    """It runs `func` at once, as it did outside compiled code."""
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: torch.futures.Future[Any]) -> Any:
    return future.wait()


STAND_INS: tuple[Callable[..., object], ...] = (
    *(script, script_method, interface, trace, trace_module),
    *(freeze, optimize_for_inference, set_fusion_strategy, fork, wait),
)
