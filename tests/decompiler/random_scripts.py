"""Random scripted models of 1.12, whose modules share state and write to it through views.

Every tensor is a 3 by 3 matrix or a row of one, so that any statement fits anywhere.
"""

import itertools
import random
import textwrap
from contextlib import contextmanager

import torch

from modelconv.model import Attribute, Model, Module, Source
from modelconv.releases import Releases
from modelconv.runtime.tensors import from_torch

MEMBERS = """\
__parameters__ = ["w", ]
__buffers__ = ["b", "i", ]
w : Tensor
b : Tensor
i : Tensor
training : bool
h : Tensor
n : int
seen : List[Tensor]
table : Dict[str, Tensor]
"""
LIST = "__torch__.torch.nn.modules.container.ModuleList"
INDEX = "annotate(List[Optional[Tensor]], [{}])"
# `$` is a matrix, `~` a row, `#` an int from 0 to 2, `%` a 0-dim tensor like it, and `?` a bool.
# `@` is a module that has the methods, and `&` one that has the members.
EXPRESSIONS = {
    "$": [
        *("&.b", "&.h", "&.w", "(&.seen)[0]", "(&.seen)[-1]", '(&.table)["a"]'),
        *("torch.t($)", "torch.detach($)", "torch.contiguous($)", "torch.clone($)"),
        *("torch.tanh($)", "torch.neg($)", "torch.sub($, $)", "torch.add($, ~, alpha=2)"),
        *("torch.mul($, torch.sigmoid($))", "torch.rsub($, #)", "torch.div($, 4)"),
        *("torch.sub($, torch.sub($, $))", "torch.div($, torch.mul(torch.exp(torch.sin($)), 2))"),
        *("torch.pow(torch.neg(torch.sin($)), 2)", "torch.linear(torch.tanh($), &.w, ~)"),
        *("torch.dropout($, 0.5, self.training)", "torch.dropout($, 0.25, self.training)"),
        *("torch.add_($, 1)", "torch.relu_($)", "torch.stack([~, ~, ~], 1)"),
        *("(@).scale($, )", "(@).scale($, None, )", "(@).scale($, $, 2., )"),
    ],
    "~": [
        *("torch.select($, 0, #)", "torch.select($, 1, #)", "torch.sum($, [0])"),
        *("torch.select(torch.slice($), 1, -1)", "(@).pick(%, )"),
        *(f"torch.index($, {INDEX.format(x)})" for x in ("%", "None, %")),
    ],
    "#": ["0", "1", "2", "torch.remainder(&.n, 3)", "torch.remainder(torch.len(&.seen), 3)"],
    "%": ["&.i", "torch.argmax(~)"],
    "?": [
        *("bool(torch.gt(torch.sum($), 0))", "torch.lt(#, #)", "torch.ge(#, 1)", "self.training"),
        *("torch.__not__(?)", 'torch.__contains__(&.table, "b")'),
    ],
}
WRITES = [
    *("torch.mul_($, 0.5)", "torch.add_(~, 1)", "torch.copy_(~, torch.sin(~))", "(@).write(~, )"),
    *("torch.sub_($, torch.sin($))", "torch.append(&.seen, $)", "torch._set_item(&.seen, 0, $)"),
    *('torch._set_item(&.table, "a", $)', 'torch._set_item(&.table, "b", $)', "torch.rand([2])"),
    f"torch.index_put_($, {INDEX.format('%')}, torch.cos(~))",
]
ASSIGNMENTS = ["&.h = $", "&.n = torch.add(&.n, 1)", "&.seen = [$, $]", "&.b = torch.sin($)"]


class Method:
    """Lines of code. `known` has the variables in scope, by their signs."""

    def __init__(self, draw, known, callees=(), owners=("self",)):
        self.draw, self.lines, self.depth = draw, [], 0
        self.known = {**{sign: [] for sign in EXPRESSIONS}, **known, "@": callees, "&": owners}
        self.names = (f"v{number}" for number in itertools.count())

    def filled(self, text, nesting=0):
        return "".join(self.value(x, nesting) if x in self.known else x for x in text)

    def value(self, sign, nesting):
        known = self.known[sign]
        if sign in "@&" or (known and self.draw.random() < 0.3 + 0.35 * nesting):
            return self.draw.choice(known[-4:])
        return self.filled(self.choose(EXPRESSIONS[sign]), nesting + 1)

    def choose(self, texts):
        return self.draw.choice([x for x in texts if self.known["@"] or "@" not in x])

    def add(self, text):
        self.lines.append("  " * self.depth + self.filled(text))

    def define(self, sign, text=None, count=1):
        names = [next(self.names) for _ in range(count)]
        self.add(f"{', '.join(names)} = {text or sign}")
        self.known[sign] = [*self.known[sign], *names]
        return names

    @contextmanager
    def block(self, header):
        self.add(header)
        outer = dict(self.known)
        self.depth += 1
        yield
        self.depth -= 1
        self.known = outer

    def statements(self, count):
        for _ in range(count):
            kinds = [lambda: self.define(self.draw.choice("$$~~#?"))] * 3
            kinds += [lambda: self.add(f"{next(self.names)} = {self.choose(WRITES)}")] * 2
            kinds += [lambda: self.add(self.choose(ASSIGNMENTS))]
            kinds += [self.branch, self.loop, self.container] * (self.depth < 2)
            self.draw.choice(kinds)()

    def branch(self):
        name = next(self.names)
        for header in ("if ?:", "else:"):
            with self.block(header):
                self.statements(self.draw.randrange(3))
                self.add(f"{name} = $")
        self.known["$"] = [*self.known["$"], name]

    def loop(self):
        first, second = self.define("$", "$, $", 2)
        counter, is_while = next(self.names), self.draw.random() < 0.3
        if is_while:
            self.add(f"{counter} = 0")
        header = f"while torch.lt({counter}, 2):" if is_while else f"for {counter} in range(3):"
        with self.block(header):
            self.known["#"] = [*self.known["#"], counter]
            self.statements(self.draw.randrange(3))
            self.add(f"{first}, {second} = {self.draw.choice(['$', second])}, {first}")
            if is_while:
                self.add(f"{counter} = torch.add({counter}, 1)")

    def container(self):
        name = next(self.names)
        text = self.draw.choice(["[$, $]", "&.seen", "torch.copy(&.seen)", "($, $)"])
        self.add(f"{name} = {text}")
        self.statements(1)
        if text != "($, $)" and self.draw.random() < 0.5:
            self.add(f"{next(self.names)} = torch.insert({name}, 0, $)")
        self.define("$", f"({name})[{self.draw.randrange(2)}]")

    def each_of(self, layers):
        """An unrolled loop, whose rounds hand on some of their results."""
        results = self.define("$", "$, $, $", 3)
        first, second = self.draw.sample(range(3), 2)
        for layer in layers:
            call = f"({layer}).forward({results[first]}, {results[second]}, )"
            results = self.define("$", call, 3)
        self.known["$"] = [*self.known["$"][: -3 * len(layers) - 3], self.draw.choice(results)]

    def text(self, header, result):
        self.add(f"return {result}")
        return f"def {header}:\n" + textwrap.indent("\n".join(self.lines), "  ") + "\n"


def methods(draw, name):
    """Those that every class has."""
    me = f"self: __torch__.{name}"
    pick = Method(draw, {"$": ["self.b", "self.h"], "%": ["i"]})
    write = Method(draw, {"$": ["self.b"], "~": ["row"]})
    write.statements(2)
    scale = Method(draw, {"$": ["x"]})
    with scale.block("if torch.__isnot__(extra, None):"):
        scale.add("y = torch.add(unchecked_cast(Tensor, extra), $)")
    with scale.block("else:"):
        scale.add("y = $")
    extra = f"extra: Optional[Tensor]={draw.choice(['None', 'CONSTANTS.c0'])}"
    return (
        pick.text(f"pick({me}, i: Tensor) -> Tensor", "~")
        + write.text(f"write({me}, row: Tensor) -> NoneType", "None")
        + scale.text(f"scale({me}, x: Tensor, {extra}, k: float=0.5) -> Tensor", "torch.mul(y, k)")
    )


def cell(draw):
    body = Method(draw, {"$": ["x", "y"]}, ["self"])
    body.statements(draw.randrange(1, 4))
    header = "forward(self: __torch__.Cell, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor, Tensor]"
    return MEMBERS + body.text(header, "($, $, torch.sin($))") + methods(draw, "Cell")


def net(draw, count, side):
    layers = [f'getattr(self.layers, "{index}")' for index in range(count)]
    modules = ["self", "self.side", layers[0]]
    body = Method(draw, {"$": ["x"], "%": ["i"], "?": ["flag"]}, modules, modules)
    body.statements(draw.randrange(4))
    body.each_of(layers)
    body.statements(draw.randrange(4))
    returns = "Tuple[Tensor, List[Tensor], Dict[str, Tensor], int]"
    header = f"forward(self: __torch__.Net, x: Tensor, i: Tensor, flag: bool) -> {returns}"
    forward = body.text(header, f'({body.known["$"][-1]}, [$, ~], {{"a": $}}, #)')
    return f"{MEMBERS}layers : {LIST}\nside : {side}\n{forward}{methods(draw, 'Net')}"


def script(seed):
    """A model, and arguments for it."""
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    made = {}

    def shared(kind, make):
        """A new one, or one that another place holds already."""
        if not made.get(kind) or draw.random() < 0.7:
            made.setdefault(kind, []).append(make())
            return made[kind][-1]
        return draw.choice(made[kind])

    def matrix(requires_grad=False):
        return from_torch(torch.randn(3, 3, generator=generator).requires_grad_(requires_grad))

    def module(name, **submodules):
        weight, buffer = shared("w", lambda: matrix(True)), shared("b", matrix)
        seen = shared("seen", lambda: [shared("b", matrix), draw.choice([weight, buffer])])
        attributes = {
            "h": Attribute("Tensor", shared("b", matrix)),
            "n": Attribute("int", draw.randrange(3)),
            "seen": Attribute("List[Tensor]", seen),
            "table": Attribute("Dict[str, Tensor]", shared("table", lambda: {"a": buffer})),
        }
        buffers = {"b": buffer, "i": from_torch(torch.tensor(draw.randrange(3)))}
        return Module({"w": weight}, buffers, attributes, submodules, False, class_name=name)

    def child():
        return shared("cell", lambda: module(draw.choice(["__torch__.Cell", "__torch__.Twin"])))

    layers, side = {str(index): child() for index in range(draw.randrange(2, 5))}, child()
    listed = Module(submodules=layers, training=False, class_name=LIST)
    root = module("__torch__.Net", layers=listed, side=side)
    code = cell(draw)
    # The two classes differ in one place at most.
    twin = code.replace("__torch__.Cell", "__torch__.Twin").replace("sin(", "cos(", 1)
    items = "".join(f'__annotations__["{key}"] = {x.class_name}\n' for key, x in layers.items())
    libraries = {
        "__torch__": library(Net=net(draw, len(layers), side.class_name), Cell=code, Twin=twin),
        LIST.rpartition(".")[0]: library(ModuleList=f"training : bool\n{items}"),
    }
    model = Model(root, releases=Releases.of("1.12"), libraries=libraries, constants={0: matrix()})
    return model, (torch.randn(3, 3, generator=generator), torch.tensor(1), draw.random() < 0.5)


def library(**classes):
    text = "".join(f"class {x}(Module):\n{textwrap.indent(y, '  ')}" for x, y in classes.items())
    return Source("code/library.py", lambda: text)
