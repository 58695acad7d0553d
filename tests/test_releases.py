import pytest

from modelconv.releases import Release, Releases


def test_minor_versions_have_any_number_of_digits():
    assert (1, 10) in Releases.of("1.9-2.0")
    assert (1, 10) not in Releases.of("1.0-1.4")
    assert str(Releases.of("1.10.2")) == "1.10"


def test_only_a_boundary_inside_the_range_is_recorded():
    release = Release(Releases.of("1.6-1.8"))
    assert [release.before(x) for x in ("1.6", "1.7", "1.8", "1.9")] == [False, False, False, True]
    assert release.straddled == {(1, 7), (1, 8)}


@pytest.mark.parametrize("possible", ["1.5", "1.5-1.6", "1.6-1.13", "1.12-2.0", "2.1-"])
def test_exactly_one_of_adjacent_ranges_holds(possible):
    release = Release(Releases.of(possible))
    assert sum(release.within(Releases.of(x)) for x in ("1.0-1.5", "1.6-1.13", "2.0-")) == 1
