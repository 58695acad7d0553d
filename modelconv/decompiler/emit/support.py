"""The imports and small definitions that a model.py gets if it names them."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from symtable import symtable

from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import enum, literal
from modelconv.script.ir.types import ENUMS

# For the code that handles a dtype as a number: the table from its code, and the table back.
ENUM_TABLES = {kind: (f"{kind.name}S", f"{kind.name}_CODES") for kind in ENUMS}

_STANDARD_IMPORTS = {
    "functools": "import functools",
    "math": "import math",
    "warnings": "import warnings",
    "Enum": "from enum import Enum",
    "OrderedDict": "from collections import OrderedDict",
    "Path": "from pathlib import Path",
}
_TORCH_IMPORTS = {"torch": "import torch", "F": "import torch.nn.functional as F"}
_VISION_OPERATORS = "torch.ops.torchvision"
_FROM_TORCH = {
    "torch": ("Tensor", "nn"),
    "torch.nn.utils.rnn": ("PackedSequence", "pack_padded_sequence", "pad_packed_sequence"),
    "torch.types": ("Number",),
}

_DEFINITIONS = {
    "BatchNorm": '''
class BatchNorm(nn.BatchNorm1d):
    """BatchNorm1d, 2d or 3d: the file does not show which."""

    def _check_input_dim(self, input: Tensor) -> None:
        pass
''',
    "InstanceNorm": '''
class InstanceNorm(nn.InstanceNorm1d):
    """InstanceNorm1d, 2d or 3d: the file does not show which, or for how many channels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._apply_instance_norm(input)
''',
    "as_mask": '''
def as_mask(mask: Tensor | None) -> Tensor | None:
    """Attention once took a mask of bytes for one of booleans."""
    return mask.bool() if mask is not None and mask.dtype == torch.uint8 else mask
''',
    "assign_weights": '''
def assign_weights(module: nn.Module, weights: dict[str, Tensor], prefix: str = "") -> None:
    """`load_state_dict(assign=True)`, for names that it cannot assign."""
    for name, old in module._parameters.items():
        module._parameters[name] = nn.Parameter(weights[prefix + name], old.requires_grad)
    for name in module._buffers.keys() - module._non_persistent_buffers_set:
        module._buffers[name] = weights[prefix + name]
    for name, child in module._modules.items():
        assign_weights(child, weights, f"{prefix}{name}.")
''',
    "as_text": '''
def as_text(value) -> str:
    """`str`, with floats, tensors and containers as TorchScript wrote them."""
    if isinstance(value, float):
        return f"{int(value)}." if abs(value) < 2**63 and value % 1 == 0 else f"{value:.17g}"
    if isinstance(value, complex):
        return f"{as_text(value.real)}{'+' if value.imag >= 0 else '-'}{as_text(abs(value.imag))}j"
    if isinstance(value, Enum):
        return f"Enum<{type(value).__name__}.{value.name}>"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_text(k)}: {as_text(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(as_text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, Tensor):  # only the script interpreter reaches libtorch's printer
        return torch._C.CompilationUnit("def text(x):\\n  return str(x)\\n").text(value)
    return str(value)
''',
    "extreme": '''
def extreme(choose, a: Number, b: Number) -> Number:
    """`min` or `max`, which gave `b` beside a NaN, and a float if either was one."""
    result = choose(b, a)
    return torch.sym_float(result) if isinstance(a, float) or isinstance(b, float) else result
''',
    "filled_in": '''
def filled_in(template: str, *fields) -> str:
    """`format`, in which only `{}` had a meaning."""
    first, *texts = template.split("{}", len(fields))
    return first + "".join(f"{field}{text}" for field, text in zip(fields, texts))
''',
    "has_type": '''
def has_type(value, kind) -> bool:
    """`isinstance`, for types such as `list[int]` too. A bool is no int."""
    outer, inner = getattr(kind, "__origin__", None), getattr(kind, "__args__", ())
    if not inner and outer is None:
        return kind is Any or (isinstance(value, kind) and (type(value), kind) != (bool, int))
    if outer not in (list, tuple, dict):
        return any(has_type(value, each) for each in inner)
    if not isinstance(value, outer):
        return False
    if outer is tuple:
        return len(value) == len(inner) and all(map(has_type, value, inner))
    if outer is dict:
        return all(has_type(k, inner[0]) and has_type(v, inner[1]) for k, v in value.items())
    return all(has_type(item, inner[0]) for item in value)
''',
    "map_tensors": '''
def map_tensors(function, value):
    """Apply `function` to the tensors in `value`. What can change in place stays one object."""
    if isinstance(value, Tensor):
        return value if isinstance(value, nn.Parameter) else function(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [map_tensors(function, item) for item in value])
    if isinstance(value, list):
        value[:] = [map_tensors(function, item) for item in value]
    elif isinstance(value, dict):
        items = [map_tensors(function, item) for item in value.items()]
        value.clear()
        value.update(items)
    elif type(value).__module__ == __name__:
        map_tensors(function, vars(value))
    return value
''',
    "Stateful": '''
class Stateful(nn.Module):
    """A module with tensors in its attributes, which may be held in other places too."""

    def __setattr__(self, name, value):
        # nn.Module would turn an attribute that is given a Parameter into a parameter.
        if isinstance(value, nn.Parameter) and name in self._buffers:
            self._buffers[name] = value
        elif isinstance(value, nn.Parameter) and name in vars(self):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def _apply(self, fn, recurse=True):
        @functools.cache  # so that `.to()` makes one tensor of one
        def move(tensor):
            moved = fn(tensor)
            return moved.detach().requires_grad_() if tensor.is_leaf and moved.grad_fn else moved

        for name in vars(self).keys() - vars(nn.Module()).keys():
            if not isinstance(vars(self)[name], Tensor):
                vars(self)[name] = map_tensors(move, vars(self)[name])
        # A Parameter is moved in place, by the module that owns it.
        borrowed = {name: x for name, x in self._buffers.items() if isinstance(x, nn.Parameter)}
        super()._apply(move, recurse)
        self._buffers.update(borrowed)
        return self
''',
    "or_nan": '''
def or_nan(function, *numbers: Number) -> float:
    """A function of `math`, which gave NaN or infinity where Python raises."""
    try:
        return function(*numbers)
    except (ArithmeticError, ValueError):
        original = getattr(torch.ops.aten, function.__name__)
        return (original.Scalar_Scalar if function is math.pow else original)(*numbers)
''',
    "quotient": '''
def quotient(a: Number, b: Number) -> float:
    """`a / b`, which was infinite or NaN where `b` is zero."""
    try:
        return a / b
    except ZeroDivisionError:
        return a * math.copysign(math.inf, b)
''',
    "pop_first": '''
def pop_first(mapping: dict) -> tuple:
    """`popitem` took the first item, where Python takes the last."""
    key, *_ = mapping
    return key, mapping.pop(key)
''',
    "with_state": '''
def with_state(cls, restore, state):
    """An object that its own method restores from what it saved."""
    instance = cls.__new__(cls)
    with torch.device("cpu"):  # the model itself is made on the meta device
        restore(instance, state)
    return instance
''',
    "with_fields": '''
def with_fields(cls, /, **fields):
    """An object as it was saved, made without calling its `__init__`."""
    instance = cls.__new__(cls)
    instance.__dict__.update(fields)
    return instance
''',
}


_FITTED_POOL = '''
class Fitted{kind}Pool{n}d(nn.{kind}Pool{n}d):
    """As in PyTorch 1.0 and 1.1, a kernel larger than the input pools what is there."""

    def forward(self, input: Tensor) -> Tensor:
        kernel = [min({size}, size) for size in input.shape[-{n}:]]
        return F.{function}_pool{n}d(input, kernel, self.stride)
'''
_DEFINITIONS |= {
    f"Fitted{kind}Pool{n}d": _FITTED_POOL.format(
        kind=kind,
        n=n,
        function=kind.lower(),
        size="self.kernel_size[0]" if (kind, n) == ("Avg", 1) else "self.kernel_size",
    )
    for kind in ("Avg", "Max")
    for n in (1, 2, 3)
}
# No name from a file may take the place of one of these.
NAMES = frozenset(
    {"torchvision", *_DEFINITIONS, *(name for pair in ENUM_TABLES.values() for name in pair)}
)
LAYERS = frozenset({"BatchNorm", "InstanceNorm"})


def layer_class(name: str) -> str:
    return name if name in _DEFINITIONS else f"nn.{name}"


def _tables() -> dict[str, str]:
    tables = {}
    for kind, (forth, back) in ENUM_TABLES.items():
        pairs = source.dict_of((literal(code), enum(kind, code)) for code in ENUMS[kind])
        tables[forth] = "\n".join(source.lines(0, f"{forth} = ", pairs))
        tables[back] = f"{back} = {{value: code for code, value in {forth}.items()}}"
    return tables


def _names_in(text: str) -> set[str]:
    whole = symtable(text, "model.py", "exec")
    names, scopes = set(whole.get_identifiers()), whole.get_children()
    for scope in scopes:
        scopes += scope.get_children()
        names.update(x.get_name() for x in scope.get_symbols() if x.is_referenced())
    nodes = ast.walk(ast.parse(text)) if "torchvision" in text else ()
    return names | {ast.unparse(x) for x in nodes if getattr(x, "attr", "") == "torchvision"}


def preamble(
    body: str, helpers: Mapping[str, str], records: Mapping[str, str], functions: Mapping[str, str]
) -> str:
    """What must stand before `body`. Each helper and record comes after those that it uses."""
    texts = {**_tables(), **_DEFINITIONS, **helpers, **records, **functions}
    for name in LAYERS:
        if f"\nclass {name}(" in f"\n{body}":  # the author's own
            del texts[name]
    used, pending = set[str](), [body]
    while pending:
        used |= (new := _names_in(pending.pop()) - used)
        pending += (texts[name] for name in new if name in texts)
    definitions = [text.strip("\n") for name, text in reversed(texts.items()) if name in used]
    standard = [line for name, line in _STANDARD_IMPORTS.items() if name in used]
    if typing := sorted(used & {"Any", "NamedTuple"}):
        standard.append(f"from typing import {', '.join(typing)}")
    from_torch = [line for name, line in _TORCH_IMPORTS.items() if name in used]
    if "torchvision" in used:
        from_torch.append("import torchvision")
    elif _VISION_OPERATORS in used:
        from_torch.append("import torchvision  # noqa: F401 (it registers its operators)")
    for module, names in _FROM_TORCH.items():
        if wanted := [name for name in names if name in used]:
            from_torch.append(f"from {module} import {', '.join(wanted)}")
    # A script class may name itself in its signatures.
    future = ["from __future__ import annotations"] * bool(used & records.keys())
    imports = "\n\n".join("\n".join(group) for group in (future, standard, from_torch) if group)
    if definitions and not definitions[-1].startswith(("def ", "class ")):
        imports += "\n\n" + definitions.pop()
    return "\n\n\n".join([imports, *reversed(definitions)])
