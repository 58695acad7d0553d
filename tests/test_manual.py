"""Every command, option, function and link that a page or a message names exists."""

import ast
import re
from functools import cache, reduce
from pathlib import Path

import click
import pytest

import modelconv
from modelconv.api.formats import FORMATS
from modelconv.cli import main

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "samples/README.md"])
_OPTION = re.compile(r"(?<![\w#-])--[a-z][a-z0-9-]*")
# In backquotes, or at the start of a line of code or after a gap in it.
_COMMAND = re.compile(r"(?:`|  |&& |\$ )modelconv ([a-z-]+)([^`\n&]*)")
_OF_OTHER_PROGRAMS = {"--no-deps", "--no-as-needed", "--folder", "--only"}  # pip, ld, benchmarks
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def options_by_command():
    context = click.Context(main)
    return {
        name: {
            option
            for parameter in main.get_command(context, name).get_params(context)
            for option in (*parameter.opts, *parameter.secondary_opts)
        }
        for name in main.list_commands(context)
    }


def unknown_names(text):
    commands = options_by_command()
    # What follows the script is the script's own.
    text = re.sub(r"(modelconv run \S+\.py)[^`\n]*", r"\1", text)
    known = {"--version", *_OF_OTHER_PROGRAMS}.union(*commands.values())
    found = [option for option in _OPTION.findall(text) if option not in known]
    for name, rest in _COMMAND.findall(text):
        if name not in commands:
            found += [] if name in known else [f"modelconv {name}"]
        else:
            found += [f"{name} {x}" for x in _OPTION.findall(rest) if x not in commands[name]]
    for name, rest in re.findall(rf"`({'|'.join(commands)}) (--[^`\n]*)`", text):
        found += [f"{name} {x}" for x in _OPTION.findall(rest) if x not in commands[name]]
    return found + [f"--to {x}" for x in re.findall(r"--to ([a-z-]+)", text) if x not in FORMATS]


def read(page):
    """With each line of a shell block indented, as other code is."""
    text = page.read_text(encoding="utf-8")
    return re.sub(r"(?s)```sh\n.*?```", lambda block: block[0].replace("\n", "\n    "), text)


def anchors(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    titles = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "text",
    [
        "Leave out --map-location.",
        "`modelconv upgrade old.pb`",
        "    modelconv inspect old.pb --force",
        "`migrate --records`",
        "Use --to tflite.",
    ],
)
def test_a_wrong_name_is_noticed(text):
    assert unknown_names(text)


@each_page
def test_a_page_names_only_real_commands_and_options(page):
    assert unknown_names(read(page)) == []


def test_a_message_names_only_real_commands_and_options():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}: {name}"
        for path in ROOT.glob("modelconv/**/*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for name in unknown_names(node.value)
    ]
    assert found == []


@each_page
def test_a_page_names_only_real_functions(page):
    for name in re.findall(r"(?<![\w./-])modelconv\.(\w+(?:\.\w+)*)", read(page)):
        reduce(getattr, name.split("."), modelconv)


@each_page
def test_links_lead_to_something_that_a_user_has(page):
    assert "../shared" not in read(page)
    for target in re.findall(r"\]\((?!https?:)([^) ]+)\)", read(page)):
        name, _, anchor = target.partition("#")
        path = (page.parent / name).resolve() if name else page
        assert path.exists() and path.is_relative_to(ROOT.resolve()), target
        assert not anchor or anchor in anchors(path), target
