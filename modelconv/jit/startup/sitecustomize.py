"""Python imports this as it starts. It calls `install()` once the program has imported torch.

torch is not imported here, since a program may first set the variables that torch reads.
"""

import importlib
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _InstallAfterImport:
    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        # modelconv counts too: `install` could not use a module of it that is importing torch.
        if name not in ("torch", "modelconv") or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        found = [importlib.util.find_spec(x) for x in ("torch", "modelconv")]
        sys.meta_path.insert(0, self)
        spec: Any = found[name == "modelconv"]
        if not all(found):  # another environment's Python
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            sys.meta_path.remove(self)
            execute(module)
            _install()

        spec.loader.exec_module = execute_and_install
        return spec  # type: ignore[no-any-return]


def _install() -> None:
    from modelconv.jit import install
    from modelconv.jit.libraries import import_libraries

    namespaces, libraries = json.loads(os.environ.get("MODELCONV_RUN", "[[], []]"))
    install(allow_operators=namespaces)
    import_libraries(libraries)


def _start() -> None:
    sys.meta_path.insert(0, _InstallAfterImport())
    sys.path[:] = [x for x in sys.path if x != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the environment's own, which this one hid
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _start()
