"""Write the operator schemas that modelconv ships.

usage: generate_operator_tables.py SCHEMAS PYTHON...

SCHEMAS is a folder with a file such as `1.2.0.txt` for each old release, listing the schemas that
it registered. Each PYTHON has one of today's torch releases; what they all have is "today".
"""

import re
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from modelconv.releases import VERSIONS, Version, version

TABLES = Path(__file__).parent.parent / "modelconv" / "script" / "operators"
LIST_SCHEMAS = (
    "import torch\n"
    "for schema in torch._C._jit_get_all_schemas(): print(str(schema).replace('\\n', r'\\n'))"
)
# What no old call can need: other namespaces, later families and types that the code lacks.
NOT_NEEDED = re.compile(
    r"^(?!aten::|prim::|quantized::)|_foreach_|_backward|^aten::special_"
    r"|^aten::(normal\.out|pow\.int_to_int)\("  # other overloads take the same operands first
    r"|[(, ](complex|Dimname|Storage|Stream|AnyEnumType|AnyClassType)\b|[(, ]str(\[\d?\])? dim\b"
)


def name_of(schema: str) -> str:
    return re.split(r"[.(]", schema, maxsplit=1)[0]


def today(pythons: list[str]) -> list[str]:
    first, *others = (
        subprocess.check_output([python, "-c", LIST_SCHEMAS], text=True).splitlines()
        for python in pythons
    )
    overloads = [{line.split("(")[0] for line in lines} for lines in others]
    common = [line for line in first if all(line.split("(")[0] in names for names in overloads)]
    return sorted({line for line in common if not NOT_NEEDED.search(line)}, key=overload_order)


def overload_order(schema: str) -> tuple[str, int, str]:
    return name_of(schema), len(schema.split("(")[0]), schema


def normalise(schema: str) -> str:
    """One spelling for all releases. Their alias marks are unreliable, so they are dropped."""
    schema = re.sub(r"^([\w:]+)\.\w+\(", r"\1(", schema.strip())
    schema = re.sub(r"\((?:[a-z](?:!|\|[a-z])?(?: -> [a-z*|]+)?|\*)\)(?<!Future\(t\))", "", schema)
    schema = re.sub(r"Dict\[(\w+), (\w+)\]", r"Dict(\1, \2)", schema)
    schema = re.sub(r"(?<=[( ])string(?=\[\]| \w|$)", "str", schema).replace(" = ", "=")
    head, result = (part.strip() for part in schema.rsplit("->", 1))
    if not (result.startswith("(") and result.endswith(")")):
        result = f"({result})"
    return f"{head} -> {re.sub(r' [A-Za-z_]+[0-9]?(?=[,)])(?<!, str)', drop_name, result)}"


def drop_name(match: re.Match[str]) -> str:
    return match[0] if match.string[match.start() - 1] == "," else ""


def ranges(releases: set[Version]) -> str:
    """As "1.0-1.2,1.4"."""
    runs = (list(run) for found, run in groupby(VERSIONS, releases.__contains__) if found)
    ends = (dict.fromkeys((run[0], run[-1])) for run in runs)
    return ",".join("-".join(f"{major}.{minor}" for major, minor in pair) for pair in ends)


def old(folder: Path) -> list[str]:
    listed = {
        path.stem: [normalise(line) for line in path.read_text().splitlines() if "->" in line]
        for path in sorted(folder.glob("*.txt"))
    }
    # 1.1.0 does not print defaults; its neighbours have the same ones.
    defaults: dict[tuple[str, str], str] = {}
    for release in ("1.0.1", "1.2.0"):
        for schema in listed[release]:
            for argument, value in re.findall(r"(\w+)=(\[.*?\]|[^,)]+)", schema):
                defaults[name_of(schema), argument] = value

    def with_defaults(schema: str) -> str:
        def fill(match: re.Match[str]) -> str:
            value = defaults.get((name_of(schema), match[1]))
            return f"{match[1]}={value}" if value else match[1]

        return re.sub(r"(\w+)=<default>", fill, schema)

    releases: dict[str, set[Version]] = defaultdict(set)
    for release, schemas in listed.items():
        for schema in schemas:
            if version(release) >= (1, 3) and schema == "aten::pow(int a, int b) -> (int)":
                continue  # the overload that gives a float hid it
            releases[with_defaults(schema)].add(version(release))
    return [
        f"{schema} @{ranges(releases[schema])}" for schema in sorted(releases, key=overload_order)
    ]


if __name__ == "__main__":
    (TABLES / "old.txt").write_text("\n".join(old(Path(sys.argv[1]))) + "\n")
    (TABLES / "today.txt").write_text("\n".join(today(sys.argv[2:])) + "\n")
