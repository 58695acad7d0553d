"""Stand-ins for the functions of `torch.jit` that torch 2.16 no longer has."""

from collections.abc import Sequence

from modelconv.api.libraries import as_namespaces
from modelconv.jit.loading import ALLOWED, load

__all__ = ["install", "load"]


def install(*, allow_operators: Sequence[str] = ()) -> None:
    """Give `torch.jit` each function that it lacks. A torch that has them all is left alone.

    Args:
        allow_operators: as for `modelconv.convert`, for every later `jit.load` in this process.
    """
    import torch

    from modelconv.jit import plain_python, saving, script_module, torch_load

    ALLOWED.update(as_namespaces(allow_operators))
    stand_ins = {x.__name__: x for x in (load, saving.save, *plain_python.STAND_INS)}
    missing = {name: x for name, x in stand_ins.items() if not hasattr(torch.jit, name)}
    vars(torch.jit).update(missing)
    torch.jit.__all__.extend(name for name in missing if name not in torch.jit.__all__)
    if missing:
        script_module.answer_isinstance()
    if "script_method" in missing:
        script_module.leave_subclasses_uncompiled()
    if "load" in missing:
        torch_load.open_archives()
