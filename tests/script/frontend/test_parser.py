"""The spellings of saved code that are not Python."""

import pytest

from modelconv.errors import CodeError
from modelconv.script.frontend.parser import parse, unparse


@pytest.mark.parametrize(
    ("saved", "meant"),
    [
        ("x = self.class.bias", "x = self.class.bias"),
        ("x = self.layer1.lambda.in", "x = self.layer1.lambda.in"),
        ("lambda = f(from)", "lambda = f(from)"),
        ("x = 1.", "x = 1.0"),
        ('x = "self.class"', "x = 'self.class'"),
        ('x = "a\\tb\\"c\\\\"', "x = 'a\\tb\"c\\\\'"),
        # The bytes C3 A9, as plain octal and as the old printer's negative digits.
        ('x = "\\303\\251"', "x = 'é'"),
        ('x = "\\0)+\\/.)"', "x = 'é'"),
        ("def f(self) -> Tuple[]:\n  pass", "def f(self) -> Tuple[()]:\n    pass"),
        ("def f(self,\n    self: Tensor):\n  pass", "def f(self, self: Tensor):\n    pass"),
        (
            "def f(a: int,\n    b: int=1,\n    c: List[int],\n    d: int=2) -> int:\n  pass",
            "def f(a: int, b: int, c: List[int], d: int=2) -> int:\n    pass",
        ),
        (
            'class A(Module):\n  __parameters__ = ["a"b", ]\n  a : Tensor\n  class : int = 1',
            "class A(Module):\n    pass\n    class: int = 1",
        ),
        ("class A:\n  a : Tensor", "class A:\n    a: Tensor"),
    ],
)
def test_saved_spelling(saved, meant):
    assert unparse(parse(saved, "code/a.py")) == meant


def test_lines_keep_their_numbers_without_a_modules_declarations():
    members = "  __parameters__ = []\n  __buffers__ = []\n  training : bool\n  b : Optional[bool]\n"
    (found,) = parse(f"class A(Module):\n{members}  def f(self):\n    pass", "code/a.py").body
    assert found.body[-1].lineno == 6


@pytest.mark.parametrize("text", ["def f(:", "x = '", "x = \0", 'x = "\\377"'])
def test_broken_code_names_its_record(text):
    with pytest.raises(CodeError, match=r"code/a\.py.*cannot be parsed"):
        parse(text, "code/a.py")
