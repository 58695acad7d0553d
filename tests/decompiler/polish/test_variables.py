"""Variables share a name only when their values are never needed together."""

from tests.decompiler.snippets import build, model


def test_values_that_a_loop_swaps_keep_apart():
    found = model("""
        def forward(self, n: int) -> Tuple[int, int]:
          a, b = 0, 1
          for i in range(n):
            a, b = b, torch.add(a, b)
          return (a, b)
    """)
    assert build(found)(10) == (55, 89)
