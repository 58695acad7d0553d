"""The cheap dataclasses behave as real ones do."""

from dataclasses import field, replace

import pytest

from modelconv.frozen import frozen, node, unique


@pytest.mark.parametrize("decorator", [frozen, node])
def test_fields_defaults_and_equality(decorator):
    @decorator
    class Point:
        x: int
        y: int = 2
        notes: list = field(default_factory=list, compare=False, repr=False)
        seen: bool = field(default=False, init=False, compare=False)

    first = Point(1)
    assert (first.x, first.y, first.notes, first.seen) == (1, 2, [], False)
    assert first.notes is not Point(1).notes
    assert {first} == {Point(1, notes=["a"])} != {replace(first, y=3)}
    assert repr(first) == "Point(1, 2)"
    assert Point.__match_args__ == ("x", "y", "notes")
    with pytest.raises(TypeError):
        Point()


def test_a_subclass_has_its_own_fields_and_equals_no_base():
    @node
    class Base:
        x: int

    @node
    class Derived(Base):
        y: int = 0

    assert Derived(1, 2).y == 2
    assert Base(1) != Derived(1) != Base(1)


def test_a_unique_object_equals_only_itself():
    @unique
    class Box:
        x: int

    assert Box(1) != Box(1)
