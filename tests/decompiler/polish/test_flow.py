"""The forms of `while` and `return`."""

from tests.decompiler.snippets import build, model


def test_a_loop_flag_that_is_read_later_is_kept():
    found = model("""
        def forward(self, n: int, run: bool) -> Tuple[int, bool]:
          if run:
            more = torch.lt(n, 3)
            while more:
              n = torch.add(n, 1)
              more = torch.lt(n, 3)
          else:
            more = True
          return (n, more)
    """)
    assert build(found)(0, True) == (3, False)
