# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["grpcio-tools==1.71.0"]
# ///
"""Regenerate modelconv/_protos from protos/*.proto, or with --check fail if it is stale.

Generated code loads on the protobuf that made it and on newer ones. The compiler is therefore
pinned to the oldest protobuf that modelconv supports, and wants an environment of its own.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

COMPILER_VERSION = "1.71.0"
ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "modelconv/_protos"
PACKAGE_INIT = '"""Generated from protos/ by tools/generate_protos.py. Do not edit."""\n'


def generate() -> dict[str, str]:
    """The text of every file of the package, by name."""
    # The schemas are registered under the package's path, so that their file names cannot clash
    # with another library's. One imports another as "modelconv/_protos/NAME.proto".
    schemas = [f"{PACKAGE}/{path.name}" for path in sorted(ROOT.glob("protos/*.proto"))]
    with tempfile.TemporaryDirectory() as scratch:
        options = [f"-I{PACKAGE}=protos", f"--python_out={scratch}", f"--pyi_out={scratch}"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, *schemas]
        subprocess.run(command, cwd=ROOT, check=True)
        return {"__init__.py": PACKAGE_INIT, **files_in(Path(scratch, PACKAGE))}


def files_in(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.py*")}


def has_compiler() -> bool:
    try:
        return metadata.version("grpcio-tools") == COMPILER_VERSION
    except metadata.PackageNotFoundError:
        return False


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing; fail if stale")
    check = parser.parse_args().check
    if not has_compiler():
        return f"Run this in an environment with grpcio-tools=={COMPILER_VERSION}."
    wanted, present = generate(), files_in(ROOT / PACKAGE)
    stale = sorted(name for name in {*wanted, *present} if wanted.get(name) != present.get(name))
    if check and stale:
        return f"Stale in {PACKAGE}: {', '.join(stale)}. Run tools/generate_protos.py."
    for name in stale:
        if name in wanted:
            (ROOT / PACKAGE / name).write_text(wanted[name], encoding="utf-8", newline="\n")
        else:
            (ROOT / PACKAGE / name).unlink()
    return None


if __name__ == "__main__":
    sys.exit(main())
