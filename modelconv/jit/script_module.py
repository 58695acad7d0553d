"""Makes `torch.jit.ScriptModule`, which torch still has, accept modules that run as Python."""

import sys
from typing import Any, NoReturn

import torch

from modelconv.errors import UnsupportedError
from modelconv.jit.errors import also
from modelconv.jit.origin import ORIGIN, OTHER_WAYS
from modelconv.runtime.stand_in import Plain

# A module has this attribute if torch would have compiled it.
MARK = "_stands_for_script_module"
_MARKS = {MARK, ORIGIN}
_CLASSES = (torch.jit.ScriptModule, torch.jit._script.RecursiveScriptModule)


def is_stand_in(value: object) -> bool:
    kind = type(value)
    if not issubclass(kind, torch.nn.Module):
        return False
    return issubclass(kind, Plain) or hasattr(kind, MARK) or bool(vars(value).keys() & _MARKS)


def answer_isinstance() -> None:
    """Make the stand-ins instances of ScriptModule for every caller but torch.

    torch asks in order to reach the compiled module, or to refuse one, as `torch.export` does.
    """
    meta: Any = type(torch.jit.ScriptModule)
    if meta is not type:  # PYTORCH_JIT=0 leaves a plain class, and nothing was an instance
        meta.__instancecheck__ = _instancecheck


def _instancecheck(kind: type, value: object) -> bool:
    if kind in _CLASSES and is_stand_in(value):
        caller = sys._getframe(1)
        if caller.f_code.co_name == "call_isinstance":  # torch.compile, for the code that it traces
            caller = caller.f_locals.get("tx", caller)
        return str(caller.f_globals.get("__name__")).partition(".")[0] != "torch"
    return type.__instancecheck__(kind, value)


def leave_subclasses_uncompiled() -> None:
    """torch's metaclass would compile each instance of a subclass, with all its submodules."""
    base: Any = torch.jit.ScriptModule
    base.__init_subclass__ = classmethod(_init_subclass)


def _init_subclass(kind: Any, /, **named: object) -> None:
    super(torch.jit.ScriptModule, kind).__init_subclass__(**named)
    # What torch's private `script_method` has marked has no Python left to run.
    members = (*getattr(kind, "_methods", {}).values(), *vars(kind).values())
    if any(type(x).__name__ == "ScriptMethodStub" for x in members):
        return
    kind._disable_script_meta = True
    kind.original_name = kind.__name__
    kind._replicate_for_data_parallel = torch.nn.Module._replicate_for_data_parallel
    setattr(kind, MARK, True)
    for name, refusal in (*CANNOT_SAVE.items(), ("define", _refuse_to_define)):
        if getattr(kind, name, None) is getattr(torch.jit.ScriptModule, name, None):
            setattr(kind, name, refusal)


def refuse_to_save(*_: object, **__: object) -> NoReturn:
    cause = "this is plain Python, and this torch cannot compile it to TorchScript"
    advice = f"{OTHER_WAYS} Only a module from jit.load is saved as TorchScript."
    raise also(RuntimeError, UnsupportedError(cause, advice))


def _refuse_to_define(*_: object) -> NoReturn:
    cause = "this torch cannot compile the text given to `define`"
    raise also(RuntimeError, UnsupportedError(cause, "Write it as a method of the class."))


CANNOT_SAVE = {"save": refuse_to_save, "save_to_buffer": refuse_to_save}
