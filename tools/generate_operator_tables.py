"""Write the operator schemas that modelconv ships.

usage: generate_operator_tables.py SCHEMAS [PYTHON...]

SCHEMAS is a folder with a file such as `1.2.0.txt` for each release, listing the schemas that it
registered. Each PYTHON first adds that of its own torch, with torchvision's if it has that. It
needs 1.0 to 1.4, as many later ones as can be had, and today's two: 2.13 and the newest.
"""

import re
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from modelconv.releases import VERSIONS, Version, version
from modelconv.script.operators.schemas import NAMESPACES, split_items

TABLES = Path(__file__).parent.parent / "modelconv" / "script" / "operators"
LIST_SCHEMAS = r"""
import glob, importlib.util, os, torch
if found := importlib.util.find_spec("torchvision"):
    for library in glob.glob(os.path.dirname(found.origin) + "/_C*.so"):
        torch.ops.load_library(library)
print(torch.__version__.partition("+")[0])
for schema in torch._C._jit_get_all_schemas():
    print(str(schema).replace("\n", r"\n"))
"""
# What no saved call can need today.
NOT_NEEDED = re.compile(
    r"_backward"
    r"|[(, ](Dimname|Storage|Stream|AnyEnumType|AnyClassType)\b|[(, ]str(\[\d?\])? dim\b"
)
# Other overloads take the same operands first.
HIDDEN = re.compile(r"aten::(normal\.out\(|pow\.int\w*\(int a, int b\) -> \(?int)")

Listings = dict[Version, list[str]]


def add_listing(folder: Path, python: str) -> None:
    listed = subprocess.check_output([python, "-c", LIST_SCHEMAS], text=True)
    release, _, schemas = listed.partition("\n")
    (folder / f"{release}.txt").write_text(schemas)


def name_of(schema: str) -> str:
    return re.split(r"[.(]", schema, maxsplit=1)[0]


def in_namespace(listings: Listings, namespace: str) -> Listings:
    """The schemas of one namespace, in the builds that have it."""
    prefix = f"{namespace}::"
    found = {at: [x for x in lines if x.startswith(prefix)] for at, lines in listings.items()}
    return {release: lines for release, lines in found.items() if lines}


def today(listings: Listings) -> list[str]:
    both = {release: listings[release] for release in ((2, 13), max(listings))}
    common = set()
    for namespace in NAMESPACES:
        first, *others = in_namespace(both, namespace).values()
        overloads = [{line.split("(")[0] for line in lines} for lines in others]
        common |= {x for x in first if all(x.split("(")[0] in names for names in overloads)}
    return sorted(
        (line for line in common if not NOT_NEEDED.search(line) and not HIDDEN.match(line)),
        key=overload_order,
    )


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


def with_ranges(releases: dict[str, set[Version]]) -> list[str]:
    return [f"{x} @{ranges(releases[x])}" for x in sorted(releases, key=overload_order)]


def old(listings: Listings) -> list[str]:
    listed = {at: [*map(normalise, lines)] for at, lines in listings.items() if at < (1, 5)}
    # 1.1.0 does not print defaults; its neighbours have the same ones.
    defaults: dict[tuple[str, str], str] = {}
    for release in ((1, 0), (1, 2)):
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
            if release >= (1, 3) and schema == "aten::pow(int a, int b) -> (int)":
                continue  # the overload that gives a float hid it
            releases[with_defaults(schema)].add(release)
    return with_ranges(releases)


def normalise_later(schema: str) -> str:
    """One spelling for the releases from 1.5 on, which keeps overload names and alias marks."""
    schema = re.sub(r"\b(SymInt|DeviceIndex)\b", "int", schema).replace("SymBool", "bool")
    schema = re.sub(r"\w+(\?? (dtype|layout|memory_format)\b)", r"int\1", schema)
    head, _, result = schema.rpartition(") -> ")
    results = split_items(result[1:-1] if result.startswith("(") else result)
    return f"{head}) -> ({', '.join(re.sub(r' [A-Za-z0-9_]+$', '', x) for x in results)})"


def later(listings: Listings) -> list[str]:
    """The schemas from 1.5 on. A release without a listing has what either neighbour has."""
    saving = {at: lines for at, lines in listings.items() if (1, 5) <= at <= VERSIONS[-1]}
    releases: dict[str, set[Version]] = defaultdict(set)
    for namespace in NAMESPACES:
        listed = in_namespace(saving, namespace)
        for release, schemas in listed.items():
            below = max((at for at in listed if at < release), default=release)
            above = min((at for at in listed if at > release), default=release)
            near = {release, *(at for at in VERSIONS if below < at < above)}
            for schema in map(normalise_later, schemas):
                if not HIDDEN.match(schema):
                    releases[schema] |= near
    return with_ranges(releases)


def main(folder: Path, pythons: list[str]) -> None:
    for python in pythons:
        add_listing(folder, python)
    listings: Listings = defaultdict(list)
    for path in sorted(folder.glob("*.txt")):
        listings[version(path.stem)] += [x for x in path.read_text().splitlines() if "->" in x]
    for table in (old, later, today):
        (TABLES / f"{table.__name__}.txt").write_text("\n".join(table(listings)) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
