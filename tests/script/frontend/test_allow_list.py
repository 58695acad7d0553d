"""Code may use known syntax, known operators and the module's own members, and nothing else."""

from dataclasses import replace

import pytest

from modelconv import script
from modelconv.errors import CodeError, LimitError
from modelconv.model import Module, Source
from tests.script.upgrading import model_of, program_of


def forward(*lines):
    return "\n  ".join(["def forward(self, x: Tensor) -> Tensor:", *lines, "return x"])


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('torch.save(x, "a")', "aten::save"),
        ('y = torch.from_file("a")', "aten::from_file"),
        ('y = ops.aten.from_file("a")', "aten::from_file"),
        ('y = torch.ops.aten.from_file("a")', "aten::from_file"),
        ('x.save("a")', "aten::save"),
        ("y = ops.prim.PythonOp(x)", "prim::PythonOp"),
        ("y = ops.mine.custom(x)", "mine::custom"),
        ('y = torch.load("a")', "aten::load"),
        ('y = torch.hub.load("a")', "torch.hub.load"),
        ("y = torch", "torch"),
        ('y = open("a")', "open"),
        ('y = eval("1")', "eval"),
        ('y = __import__("os")', "__import__"),
        ("y = x.__class__", "__class__"),
        ("y = self.__dict__", "__dict__"),
        ('y = getattr(self, "__class__")', "__class__"),
        ('y = getattr(self, "a" + "b")', "getattr"),
        ("y = __torch__.a.__builtins__", "__builtins__"),
        ("y = self._modules", "_modules"),
        ("y = self.state_dict()", "state_dict"),
        ("self.forward = x", "forward"),
        ("y = x.numpy()", "aten::numpy"),
        ("y = CONSTANTS.c0", "CONSTANTS.c0"),
        ("import os", "Import"),
        ("y = [i for i in x]", "ListComp"),
        ('y = f"{x}"', "JoinedStr"),
        ("y = (z := x)", "NamedExpr"),
        ("y = torch.cat(*x)", "Starred"),
        ("y = torch.cat(**x)", "keyword"),
        ('if False:\n    torch.save(x, "a")', "aten::save"),
    ],
)
def test_refused_by_name_and_line(line, named):
    with pytest.raises(CodeError) as refusal:
        program_of(forward(line))
    assert f"  {named}" in refusal.value.cause
    assert f"the root module, line {2 + line.count(chr(10))}" in refusal.value.cause
    assert "weights can still be converted" in refusal.value.advice


@pytest.mark.parametrize(
    "code",
    [
        "import os\n",
        'print("at import")\n',
        "op_version_set = 2\n",
        "@staticmethod\n" + forward(),
        "def __getattr__(self, name: str) -> int:\n  return 1",
        "def __call__(self) -> int:\n  return 1",
        "def forward(self, x: Tensor=open('a')) -> Tensor:\n  return x",
        "def forward(self, x: exit()) -> Tensor:\n  return x",
        "class A(dict):\n  pass",
        "class A:\n  x = 1",
        "def forward(self) -> Tensor:\n  return self.forward()",
    ],
)
def test_refused_outside_a_body(code):
    with pytest.raises(CodeError):
        program_of(code)


def test_all_offenders_are_listed_with_their_modules():
    inner = Module(code=Source("code/a.py", lambda: forward("pass", "y = ops.mine.second(x)")))
    code = forward("y = ops.mine.first(x)", 'torch.save(x, "a")')
    with pytest.raises(CodeError) as refusal:
        program_of(code, submodules={"a": Module(submodules={"b": inner})})
    first, save, second = refusal.value.cause.splitlines()[1:]
    assert "mine::first" in first and "the root module, line 2" in first
    assert "aten::save" in save and "line 3" in save
    assert "mine::second" in second and "module a.b, line 3" in second


def test_a_name_cannot_forge_a_line_of_the_refusal():
    inner = Module(code=Source("code/a.py", lambda: forward("y = ops.mine.op(x)")))
    with pytest.raises(CodeError) as refusal:
        program_of("", submodules={"a\n\x1b[2J": inner})
    assert len(refusal.value.cause.splitlines()) == 2
    assert "\x1b" not in refusal.value.cause


def test_deep_nesting_is_past_a_limit():
    with pytest.raises(LimitError):
        program_of(forward("y = " + "torch.neg(" * 120 + "x" + ")" * 120))


def test_inlining_cannot_multiply_without_limit(monkeypatch):
    monkeypatch.setattr("modelconv.limits.MAX_STATEMENTS", 2000)
    library = "def f0(x: Tensor) -> Tensor:\n  return torch.neg(x)\n" + "".join(
        f"def f{n + 1}(x: Tensor) -> Tensor:\n  return __torch__.f{n}(__torch__.f{n}(x))\n"
        for n in range(30)
    )
    libraries = {"__torch__": Source("code/__torch__.py", lambda: library)}
    with pytest.raises(LimitError, match="statements"):
        script.upgrade(replace(model_of(forward("y = __torch__.f30(x)")), libraries=libraries))


def test_a_type_cannot_double_without_limit():
    with pytest.raises(LimitError, match="parts of a type"):
        program_of(forward("a = (x, x)", *["a = (a, a)"] * 60))
