"""Which modules are of one class, so that their code is compiled once.

A class is its code together with all that compiling can see of a module: the types of its members,
the dtype, rank and layout of its tensors, and the classes of its submodules. One module of each
class, its exemplar, stands for the others, and its path names the class in a type.

So every module in the code is known before the model runs. A member that is declared as an
interface has the class of the module that it holds, and a function or method that is given a module
is compiled for that module where it is called. So are torch's own functions: constant arguments
decide most of their branches, which leaves the plain call by which a layer is recognized. The
author's functions stay functions: see `typer/library.py`.
"""

from __future__ import annotations

from collections.abc import Container, Hashable

from modelconv.script.frontend.archive import Archive

Path = tuple[str, ...]


def exemplars(
    archive: Archive, members_read: Container[str], shared: bool = True
) -> dict[Path, Path]:
    """The exemplar of each module. Submodules come before their owners."""
    found: dict[Path, Path] = {}
    classes: dict[Hashable, Path] = {}
    for path, module in reversed(list(archive.model.root.walk())):
        saved = module.saved_state
        key = (
            archive.code_of(module, members_read),
            *((name, found[*path, name]) for name in module.submodules),
            *((name, x.type, x.value is None) for name, x in module.attributes.items()),
            *(
                (name, tensor.dtype, len(tensor.shape), tensor.is_contiguous)
                for name, tensor in (*module.parameters.items(), *module.buffers.items())
            ),
            tuple(module.left_out),
            saved and tuple(saved.members.items()),
        )
        found[path] = classes.setdefault(key, path) if shared else path
    return found
