"""Names that torch's exporters can take.

They paste every name into Python source, unescaped: `class` is a syntax error there, and a name
with a quote in it would become code.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Iterator, Sequence

from modelconv.decompiler.identifiers import MODULE_MEMBERS, is_identifier, unused, words
from modelconv.model import Model, Module, Tensor
from modelconv.text import printable

# A loaded program is a GraphModule, with these members of its own.
RESERVED = MODULE_MEMBERS | words("""
    _code _graph _guards_fn _in_spec _out_spec add_submodule code delete_all_unused_submodules
    delete_submodule graph meta print_readable recompile to_folder
""")


def _is_safe(name: str) -> bool:
    is_plain = re.fullmatch(r"[A-Za-z0-9_ |-]+", name) and not name.startswith("__")
    return bool(is_plain or is_identifier(name)) and not (
        keyword.iskeyword(name) or name in RESERVED
    )


def _new_names(module: Module) -> dict[str, str]:
    names = [*module.parameters, *module.buffers, *module.submodules]
    taken, renamed = {*names, *module.attributes, *RESERVED}, {}
    for name in (x for x in names if not _is_safe(x)):
        plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "member"
        renamed[name] = unused(plain if _is_safe(plain) else f"{plain}_", taken)
        taken.add(renamed[name])
    return renamed


def weights(
    module: Module, old: tuple[str, ...] = (), new: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], Tensor, bool]]:
    """Each weight with its path in the source and in a graph, and whether it is a parameter."""
    names = _new_names(module)
    for name, tensor in {**module.parameters, **module.buffers}.items():
        if tensor is not None:
            yield (*old, name), (*new, names.get(name, name)), tensor, name in module.parameters
    for name, child in module.submodules.items():
        yield from weights(child, (*old, name), (*new, names.get(name, name)))


def renamings(model: Model) -> tuple[str, ...]:
    found = (
        printable(
            f"'{'.'.join((*new[:index], part))}' is named '{new[index]}', as torch.export needs"
        )
        for old, new, _, _ in weights(model.root)
        for index, part in enumerate(old)
        if part != new[index]
    )
    return tuple(dict.fromkeys(found))


def source_keys(model: Model) -> dict[str, str]:
    """The state_dict key in the source, by that in its export."""
    return {".".join(new): ".".join(old) for old, new, _, _ in weights(model.root)}


def plain_name(name: str) -> str:
    """`x_0_a` for `x[0]['a']`."""
    return re.sub(r"\W+", "_", name, flags=re.ASCII).rstrip("_")


def parameter_names(names: Sequence[str]) -> list[str]:
    """Rename a parameter `input` beside `input_1`, which is what torch would call it."""
    clashes = (hasattr(builtins, x) and f"{x}_1" in names for x in names)
    return [
        unused(f"{x}_0", names) if clash else x for x, clash in zip(names, clashes, strict=True)
    ]
