"""Print a file's code as it stands after a pass, or after each.

usage: show_pass.py FILE [PASS]
"""

import sys
from pathlib import Path

from modelconv.api.prepare import open_prepared
from modelconv.script.ir import walk
from modelconv.script.pipeline import stages
from modelconv.writers.torchscript.printer import Printer


def show(path: Path, wanted: str | None = None) -> None:
    with open_prepared(path) as model:
        for name, program in stages(model):
            for owner, method in walk.methods(program) if wanted in (None, name) else ():
                print(f"# {owner!a} after {name}")
                printer = Printer({index: index for index in program.constants})
                print(*printer.function(method, is_method=True), sep="\n")


if __name__ == "__main__":
    show(Path(sys.argv[1]), *sys.argv[2:3])
