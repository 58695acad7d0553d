"""`return`, `break`, `continue` and the heads of loops, from code that torch compiles here."""

import io
import os
import random
import re
import textwrap
import warnings

import pytest
import torch

from modelconv.api.prepare import open_prepared
from tests.decompiler.snippets import build, source_of

SEEDS = range(int(os.environ.get("MODELCONV_RANDOM_PROGRAMS", "40")))
HEADER = "def forward(self, a: int, b: int, items: List[int]) -> int:\n"


def converted(body):
    """The generated method's body, and the loaded module."""
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch cannot write TorchScript")
    saved = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = torch.jit.script(type("Net", (torch.nn.Module,), {})())
        module.define(HEADER + textwrap.indent(textwrap.dedent(body), "    ") + "\n")
        torch.jit.save(module, saved)
    with open_prepared(io.BytesIO(saved.getvalue())) as model:
        method = source_of(model).partition("def forward(")[2].partition("\n\n\n")[0]
        text = re.sub(r".*torch.sym_int.*\n", "", method.partition(":\n")[2])
        return textwrap.dedent(text), build(model)


def assert_is_pythons(body, module):
    scope = {"List": list}
    exec(HEADER + textwrap.indent(textwrap.dedent(body), "    "), scope)
    for a, b in ((0, 0), (1, 4), (5, 2), (3, 3), (2, 7), (6, 1)):
        assert module(a, b, [b, 1, a]) == scope["forward"](None, a, b, [b, 1, a])


@pytest.mark.parametrize(
    "body",
    [
        """\
        if a > 1:
            if b > 2:
                return a
            a += b
        return a * b""",
        """\
        for i in range(a):
            if i == b:
                break
            b += 2
        return b""",
        """\
        for item in items:
            if item > a:
                return item
        return -1""",
        """\
        for i in range(a, b, 2):
            a += i
        return a""",
        """\
        while a < b:
            a += 3
            if a % 2 == 0:
                break
        return a""",
        """\
        assert a not in items[1:1], "first"
        assert b < 9
        return a""",
    ],
)
def test_it_comes_back_as_it_was_written(body):
    text, module = converted(body)
    assert text == textwrap.dedent(body)
    assert_is_pythons(body, module)


def test_a_loop_over_a_list_that_grows_keeps_its_count():
    _, module = converted("for x in items:\n    items.append(x)\nreturn len(items)")
    assert module(0, 0, [1, 2]) == 4


def statements(draw, depth, in_loop):
    def value():
        return draw.choice(["a", "b", "c", "1", "2", "len(items)", "items[0]", "a + b", "c - a"])

    def test():
        plain = f"{value()} {draw.choice(['<', '>', '==', '!='])} {value()}"
        return draw.choice(
            [plain] * 4 + ["done", "not done", f"done or {plain}", f"{plain} and c > 1"]
        )

    def block(header, is_loop=False, *first):
        inner = [*first, *statements(draw, depth + 1, in_loop or is_loop)]
        exits = [f"return {value()}", *["break", "continue"] * 2 * in_loop, *[""] * 3]
        inner += [] if is_loop else filter(None, [draw.choice(exits)])
        return [header, *(f"    {line}" for line in inner)]

    lines = []
    for _ in range(draw.randint(1, 3)):
        kind, counter = draw.randrange(8 if depth < 3 else 3), f"i{depth}"
        if kind < 2:
            lines += [f"{draw.choice('abc')} = ({value()} + {value()}) % 7"]
        elif kind == 2:
            pair = f"a, b = (c, {value()} % 7) if {test()} else (b, a)"
            listed = f"c = sum([k + {value()} for k in items]) % max([b * b, 1])"
            others = ["done = True", "a, c = c, a", "b = 2", f"items[-1] = {value()} % 7"]
            lines += [draw.choice([f"done = {test()}", pair, listed, *others])]
        elif kind < 6:
            lines += block(f"if {test()}:") + block("else:") * (draw.random() < 0.3)
        elif kind == 6:
            steps = draw.choice(["items", "range(a)", "range(1, b, 2)", "range(c, 0, -1)"])
            pairs = draw.choice(
                ["enumerate(items)", "zip(items, [a, c])", "zip([b, 1], items[1:])"]
            )
            head, step = draw.choice(
                [
                    (f"{counter} in {steps}", counter),
                    (f"{counter}, j{depth} in {pairs}", f"{counter} * j{depth}"),
                ]
            )
            lines += block(f"for {head}:", True, f"c = (c + {step}) % 7")
        else:
            head = draw.choice(
                [f"{counter} < 3", f"{counter} < 3 and ({test()})", f"{counter} < b"]
            )
            lines += [f"{counter} = 0", *block(f"while {head}:", True, f"{counter} += 1")]
    return lines


@pytest.mark.parametrize("seed", SEEDS)
def test_random_control_flow_does_what_python_does(seed):
    lines = statements(random.Random(seed), 0, False)
    body = "\n".join(["c = 1", "done = False", *lines, "return a + 7 * b + 49 * c + int(done)"])
    assert_is_pythons(body, converted(body)[1])


def test_a_list_is_written_with_its_first_items():
    body = "c = [a]\nc.append(b)\nc.append(len(c))\nreturn sum(c)"
    text, module = converted(body)
    assert text.splitlines()[0].endswith(" = [a, b]")
    assert_is_pythons(body, module)
