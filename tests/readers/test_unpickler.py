import pickle
from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelconv.errors import DamagedError, LimitError, UnsafeError
from modelconv.readers.unpickler import Global, unpickle

_scalars = st.integers(-(1 << 63), (1 << 63) - 1) | st.text() | st.floats(allow_nan=False)
_values = st.recursive(
    _scalars | st.none() | st.booleans(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(_scalars, inner),
    max_leaves=20,
)


def load(data, known_globals=None, **options):
    return unpickle(data, "the test's pickle", known_globals or {}, **options)[0]


@settings(max_examples=40)
@given(_values, st.sampled_from([2, 3, 4, 5]))
def test_reads_what_python_wrote(value, protocol):
    assert repr(load(pickle.dumps([value, value], protocol))) == repr([value, value])


def test_the_signed_byte():
    assert load(b"K\xff.") == 255
    assert load(b"K\xff.", signed_bytes=True) == -1


def test_pickles_in_a_row():
    first = pickle.dumps("a", 2)
    stream = first + pickle.dumps("b", 2)
    assert unpickle(stream, "stream", {}) == ("a", len(first))
    assert unpickle(stream, "stream", {}, start=len(first)) == ("b", len(stream))


def test_a_shared_list_stays_one_object():
    shared = [1]
    first, second = load(pickle.dumps((shared, shared), 2))
    assert first is second


def test_a_reference_gives_the_built_object():
    known = {("m", "C"): Global(build=lambda state: f"C{state}")}
    assert load(b"(cm\nC\n)\x81q\x00K\x07bh\x00t.", known) == ("C7", "C7")


def test_the_attributes_of_an_ordered_dict_are_dropped():
    state = OrderedDict(a=1)
    state._metadata = {"version": 1}
    known = {("collections", "OrderedDict"): Global(call=OrderedDict)}
    assert load(pickle.dumps(state, 2), known) == {"a": 1}


def test_persistent_ids_need_a_hook():
    assert load(b"K\x07Q.", persistent_load=lambda key: key + 1) == 8
    with pytest.raises(DamagedError, match="opcode 0x51"):
        load(b"K\x07Q.")


@pytest.mark.parametrize("data", [b"cos\nname\n.", b"(ios\nname\n.", b"\x8c\2os\x8c\4name\x93."])
def test_every_way_to_name_a_global_is_checked(data):
    with pytest.raises(UnsafeError, match=r"os\.name"):
        load(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"]q\0h\0a.", "holds itself"),
        (b"]q\0(h\0ta.", "holds itself"),
        (b"}q\0K\1h\0s.", "holds itself"),
        (b"h\5.", "never written"),
        (b"X\xff\xff\xff\xffa.", "cut short"),
        (b"X\1\0\0\0\xff.", "utf-8"),
        (b"}(K\1u.", "no value"),
        (b"}]K\1s.", "unhashable"),
        (b"})K\1s.", "key"),
        (b"K\1K\2a.", "stands where a list"),
        (b"K\1)R.", "stands where a Global"),
        (b"K\1(\x85.", "missing"),
        (b"K\1K\2.", "other than one value"),
        (b"cm\nC\n)\x81.", "before it is built"),
        (b"cm\nC\nK\1\x85R.", "no such call"),
    ],
)
def test_broken(data, cause):
    with pytest.raises(DamagedError, match=cause):
        load(data, {("m", "C"): Global(build=str)})


def test_references_that_double_at_each_level():
    with pytest.raises(LimitError, match="expanded size"):
        load(b"N" + b"q\0h\0\x86" * 60 + b".")


def test_references_to_a_long_string():
    with pytest.raises(LimitError, match="expanded size"):
        load(pickle.dumps(["a" * 100_000] * 10_000, 2))


@pytest.mark.parametrize("data", [b"N" + b"\x85" * 9999 + b".", b"]" * 9999 + b"a" * 9998 + b"."])
def test_deep_nesting(data):
    with pytest.raises(LimitError, match="nesting"):
        load(data)


def test_a_huge_memo_index_allocates_nothing():
    assert load(b"K\1r\xff\xff\xff\xff.") == 1
