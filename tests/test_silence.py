import gc
import threading
import warnings

import pytest

from modelconv.garbage import collector_paused
from modelconv.silence import warnings_ignored


def test_other_threads_still_warn():
    with pytest.warns(UserWarning) as caught, warnings_ignored():
        warnings.warn("ours", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=("theirs",))
        other.start()
        other.join()
    assert [str(each.message) for each in caught] == ["theirs"]


@pytest.mark.parametrize("other", [warnings_ignored, warnings.catch_warnings])
def test_blocks_that_overlap_leave_the_filters_as_they_were(other):
    before = list(warnings.filters)
    first, second = warnings_ignored(), other()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert warnings.filters == before


def test_a_pause_that_ends_while_another_begins_leaves_the_collector_on(monkeypatch):
    first = collector_paused()
    first.__enter__()

    def answer_and_let_the_first_end():
        monkeypatch.undo()
        first.__exit__(None, None, None)
        return False

    monkeypatch.setattr(gc, "isenabled", answer_and_let_the_first_end)
    with collector_paused():
        pass
    assert gc.isenabled()
