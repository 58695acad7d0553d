"""Python imports this as it starts. It calls `install()` once the program has imported torch.

Only `--import` loads torch here, since a program may first set the variables that torch reads.
"""

import importlib
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# modelconv counts too: `install` could not use a module of it that is importing torch.
_PACKAGES = ("torch", "modelconv")
_NAMESPACES, _LIBRARIES = json.loads(os.environ.get("MODELCONV_RUN", "[[], []]"))


class _InstallAfterImport:
    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name not in _PACKAGES or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name) if _has_packages() else None
        sys.meta_path.insert(0, self)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            sys.meta_path.remove(self)
            execute(module)
            _install()

        spec.loader.exec_module = execute_and_install
        return spec  # type: ignore[no-any-return]


def _has_packages() -> bool:
    """The program may start another environment's Python."""
    return all(map(importlib.util.find_spec, _PACKAGES))


def _install() -> None:
    from modelconv.errors import ModelConvError
    from modelconv.jit import install
    from modelconv.jit.libraries import import_libraries

    install(allow_operators=_NAMESPACES)
    try:
        import_libraries(_LIBRARIES)
    except ModelConvError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # Python goes on after an exception here, and takes SystemExit for a crash


def _start() -> None:
    sys.path[:] = [x for x in sys.path if x != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the environment's own, which this one hid
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this)
    if _LIBRARIES and _has_packages():  # later, one might be half imported, waiting for torch
        _install()
    else:
        sys.meta_path.insert(0, _InstallAfterImport())


if __name__ == "sitecustomize":
    _start()
