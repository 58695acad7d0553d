"""The search for a working input, and what a trace fixed. torch says whether an input works."""

import re

import pytest
import torch

import modelconv
from modelconv import script
from modelconv.script.evaluate.shapes.dry_run import DryRun
from modelconv.script.evaluate.shapes.values import Shaped
from modelconv.script.inputs.search import Search
from tests import cases
from tests.runtime.models import forward, layer, weights

pytestmark = pytest.mark.filterwarnings("ignore")


def tensor_calls(case):
    calls = (call for call in case.facts["calls"] if call["method"] == "forward")
    return [x for x in calls if all(isinstance(a, dict) and "tensor" in a for a in x["args"])]


def program_of(case):
    from modelconv.api.prepare import open_prepared

    with open_prepared(case.source) as model:
        return script.upgrade(model)


@cases.each("architectures", "models/1.2.0", "operators/1.2.0", "callers", where=tensor_calls)
def test_a_dry_run_never_rejects_a_recorded_call(case):
    call = next(call for call in case.calls if call.method == "forward")
    arguments = [Shaped(tuple(x.shape)) if torch.is_tensor(x) else x for x in call.args]
    assert DryRun(program_of(case), arguments, {}).misfit is None


def offers_an_input(case):
    return tensor_calls(case) and ("quantized" not in case.name or "static" in case.name)


@pytest.mark.filterwarnings("ignore")
@cases.each("architectures", "fixed-sizes", "quantized", where=offers_an_input)
def test_the_model_runs_on_what_inspect_offers(case):
    parts = [text.split(":") for text in modelconv.inspect(case.source).working_inputs]
    arguments = [
        torch.ones(list(map(int, shape.split(","))), dtype=getattr(torch, dtype))
        for shape, dtype, *_ in parts
    ]
    assert modelconv.load(case.source)(*arguments) is not None


@pytest.mark.parametrize(
    ("name", "text"),
    [("image_size_from_width", "1,3,48,48:float32"), ("fixed_length", "1,7:int64:0..32")],
)
def test_the_size_of_the_recording_is_found(name, text):
    source = cases.load(f"fixed-sizes/1.2.0/{name}").source
    assert modelconv.inspect(source).working_inputs == (text,)


def texts_for(model):
    search = Search(script.upgrade(model))
    inputs = search.find()
    return inputs and search.signature.texts(search.typed(inputs))


def test_an_image_is_not_cut_into_rows_that_happen_to_fit():
    model = forward(
        "x: Tensor",
        "y = torch.conv2d(x, self.kernel)",
        "return torch.mm(torch.view(y, [-1, 18]), self.rows)",
        parameters=weights(kernel=(2, 1, 3, 3), rows=(18, 4)),
    )
    assert texts_for(model) == ("1,1,5,5:float32",)


def test_each_argument_gets_its_own_shape_and_kind():
    model = forward(
        "pair: Tuple[Tensor, Tensor], scale: float, unused: int=3",
        "words, features = pair",
        "bag = torch.sum(torch.embedding(self.table.weight, words), [1])",
        "both = torch.cat([bag, features], 1)",
        "return torch.mul(torch.mm(both, self.out.weight), scale)",
        submodules={"table": layer(weight=(5, 4)), "out": layer(weight=(11, 2))},
    )
    pair, scale = texts_for(model)
    assert re.fullmatch(r"\[1,\d+:int64:0\.\.5; 1,7:float32\]", pair) and scale == "0.5"


def test_an_endless_loop_ends_the_dry_run():
    model = forward("x: Tensor", "for i in range(9000000000):", "  x = torch.relu(x)", "return x")
    run = DryRun(script.upgrade(model), [Shaped((1,))], {})
    assert run.misfit is None and run.obstacle


@pytest.mark.parametrize("to", ["python", "torchscript"])
@pytest.mark.parametrize(
    ("name", "size", "code"),
    [("fixed_batch", 1, "view(x, [1, 4])"), ("fixed_length", 7, "arange(7")],
)
def test_a_fixed_size_is_told_with_its_line(name, size, code, to, tmp_path):
    source = cases.load(f"fixed-sizes/1.2.0/{name}").source
    [warning] = modelconv.convert(source, tmp_path / "out", to=to).warnings
    assert f"the trace fixed the size {size} " in warning
    [text] = modelconv.inspect(source, code=True).code.values()
    assert code in text.splitlines()[int(re.search(r"line (\d+)", warning)[1]) - 1]


@pytest.mark.parametrize(
    ("sizes", "warns"),
    [("[1, -1]", True), ("[torch.size(x, 0), -1]", False), ("[-1, 18]", False), ("[1, 18]", True)],
)
def test_only_a_size_that_the_weights_leave_free_is_told(sizes, warns):
    model = forward(
        "x: Tensor",
        "y = torch.conv2d(x, self.kernel)",
        f"return torch.mm(torch.view(y, {sizes}), self.rows)",
        parameters=weights(kernel=(2, 1, 3, 3), rows=(18, 4)),
    )
    found = script.fixed_size_warnings(script.upgrade(model))
    assert ["axis 0 of x must have the size 1" in text for text in found] == [True] * warns


@cases.each("architectures", "callers")
def test_an_ordinary_network_gets_no_such_warning(case):
    assert script.fixed_size_warnings(program_of(case)) == ()
