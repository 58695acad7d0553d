import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelconv.api.formats import FORMATS
from modelconv.migration.journal import Claim
from modelconv.migration.naming import ancestors, name_outputs
from modelconv.migration.survey import Selection


@pytest.mark.parametrize(
    ("to", "copies", "expected"),
    [
        ("torchscript", [], {"a.pt": "a.pt", "a.pb": "a.pb", "A.pt": "A.pt", "b": "b"}),
        ("safetensors", [], {"d.x/a.pt": "d.x/a.safetensors", "d.x/b": "d.x/b.safetensors"}),
        ("state-dict", [], {"acc0.9841": "acc0.9841.pt", ".hidden": ".hidden.pt"}),
        ("onnx", [], {"a.pt": "a.pt.onnx", "a.pb": "a.pb.onnx"}),
        ("onnx", [], {"A.pt": "A.pt.onnx", "a.pt": "a.pt.2.onnx"}),
        ("state-dict", [], {"a.pt": "a.pt", "a.pb": "a.pb.pt"}),
        ("state-dict", [], {"a.pt": "a.pt", "a.pb": "a.pb.2.pt", "a.pb.pt": "a.pb.pt"}),
        ("onnx", ["a.onnx"], {"a.pt": "a.pt.onnx"}),
        ("python", [], {"a.pt": "a.pt", "a/b.pt": "a/b"}),
    ],
)
def test_names(to, copies, expected):
    outputs = name_outputs(expected, copies, FORMATS[to], {})
    assert outputs == expected | {name: name for name in copies}


def test_a_name_stays_when_a_rival_appears_and_is_not_reused_when_its_source_goes():
    owners = {"a.onnx": Claim(source="a.pt", output="a.onnx", to="onnx")}
    both = name_outputs(["a.pb", "a.pt"], [], FORMATS["onnx"], owners)
    assert both == {"a.pt": "a.onnx", "a.pb": "a.pb.onnx"}
    assert name_outputs(["a.pb"], [], FORMATS["onnx"], owners) == {"a.pb": "a.pb.onnx"}


PARTS = st.sampled_from(["a", "A", "a.pt", "a.pb", "a.pb.pt", "a.onnx", "a.2", "a.pt.2.onnx"])
NAMES = st.lists(PARTS, min_size=1, max_size=2).map("/".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.dictionaries(NAMES, st.booleans(), max_size=12), st.sampled_from(sorted(FORMATS)))
def test_no_output_is_another_or_lies_in_another(files, to):
    folders = {folder for name in files for folder in ancestors(name)}
    models = [name for name in files if files[name] and name not in folders]
    copies = [name for name in files if not files[name] and name not in folders]
    outputs = name_outputs(models, copies, FORMATS[to], {})
    assert len(set(outputs.values())) == len(models) + len(copies)
    assert not set(outputs.values()) & {up for name in outputs.values() for up in ancestors(name)}


@pytest.mark.parametrize(
    ("include", "exclude", "expected"),
    [
        ((), (), True),
        (("*.pt",), (), True),
        (("*.pb",), (), False),
        (("best.pt",), (), True),
        (("team/*/best.*",), (), True),
        (("./team/",), (), True),
        ((), ("prod",), False),
        ((), ("pro",), True),
        (("*.pt",), ("team",), False),
    ],
)
def test_selection(include, exclude, expected):
    assert ("team/prod/best.pt" in Selection(include, exclude)) is expected
