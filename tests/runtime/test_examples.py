import pytest
import torch

from modelconv import script
from modelconv.errors import OptionError, UnsupportedError
from modelconv.runtime.examples import Question, examples
from modelconv.runtime.values import has_nan, map_leaves, spell
from modelconv.verification.compare import compare_runs
from modelconv.verification.original import Original
from tests.runtime.models import forward, weights, write
from tests.script.upgrading import model_of


def made(parameters, *texts, given=None):
    program = script.upgrade(forward(parameters, "return 0", returns="int"))
    return examples(program, texts, given)[0][0].arguments()


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("Tensor", "1,3,8,8:float64", "float64[1, 3, 8, 8]"),
        ("Tensor", " batch, 3 ", "float32[2, 3]"),
        ("Tensor", "n=5,n,time:long", "int64[5, 5, 16]"),
        ("Tensor", ":bool", "bool[]"),
        ("Tensor", "0,2", "float32[0, 2]"),
        ("Optional[Tensor]", "None", None),
        ("Optional[Tensor]", "4", "float32[4]"),
        ("int", "-4", -4),
        ("float", "4", 4.0),
        ("bool", "False", False),
        ("str", "a; b", "a; b"),
        ("List[int]", "[1; 2]", [1, 2]),
        ("List[Tensor]", "[]", []),
        (
            "Tuple[Tensor, List[Tensor]]",
            "[2; [3; 4]]",
            ("float32[2]", ["float32[3]", "float32[4]"]),
        ),
        ("Dict[str, Tensor]", "{a: 2:int64; b c: 3}", {"a": "int64[2]", "b c": "float32[3]"}),
        ("Dict[int, float]", "{1: 2}", {1: 2.0}),
    ],
)
def test_a_text_is_read_by_the_type_of_its_parameter(kind, text, expected):
    [value] = made(f"x: {kind}", text)
    spelled = map_leaves(lambda x: spell(x) if torch.is_tensor(x) else x, value)
    assert repr(spelled) == repr(expected)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("Tensor", "1x3", "'1x3' is neither a size nor the name"),
        ("Tensor", "-1,3", "'-1' is neither"),
        ("Tensor", "?,3", r"'\?' is neither"),
        ("Tensor", "1,,3", "'' is neither"),
        ("Tensor", "3:float8", "there is no dtype 'float8'"),
        ("Tensor", "float32", "it has no sizes"),
        ("Tensor", "n=1", "at least 2"),
        ("Tensor", "n=2,n=3", "the sizes 2 and 3"),
        ("Tensor", "3:int64:5..5", "no range of values"),
        ("Tensor", "3:float32:0..inf", "no range of values"),
        ("Tensor", "3:uint8:0..999", "cannot make the example"),
        ("Tensor", "3:int64:0..1e30", "cannot make the example"),
        ("Tensor", ",".join(["999999999"] * 4), "cannot make the example"),
        ("int", "1.5", "for x: it is no int"),
        ("bool", "yes", "true or false"),
        ("List[Tensor]", "2,3", r"Write it as \[A; B"),
        ("Tuple[int, int]", "[1]", r"it is no Tuple\[int, int\]"),
        ("Dict[str, int]", "{a}", "it is no Dict"),
    ],
)
def test_a_bad_text_is_explained(kind, text, message):
    with pytest.raises(OptionError, match=message):
        made(f"x: {kind}", text)


def test_parameters_with_defaults_may_be_left_out():
    assert made("a: int, b: int=2", "1") == (1,)
    with pytest.raises(OptionError, match="takes 1 to 2 arguments, and 3 are given"):
        made("a: int, b: int=2", "1", "2", "3")


def test_given_arguments_are_checked_against_the_signature():
    assert repr(made("a: float, b: Tuple[int, int]", given=(1, [2, 3]))) == "(1.0, (2, 3))"
    with pytest.raises(OptionError, match=r"for x\[0\] is a int, and not a Tensor"):
        made("x: List[Tensor]", given=([1],))
    with pytest.raises(OptionError, match="for x is a meta tensor"):
        made("x: Tensor", given=(torch.empty(2, device="meta"),))
    with pytest.raises(OptionError, match="both inputs and example_inputs"):
        made("x: int", "1", given=(1,))


def test_a_model_needs_a_forward():
    with pytest.raises(UnsupportedError, match="no method `forward`"):
        Original(model_of("def other(self) -> int:\n  return 1\n"), Question(()))


def test_values_stay_in_a_given_range():
    [whole, real] = made("a: Tensor, b: Tensor", "500:int64:3..6", "500:float32:-2..-1.5")
    assert whole.unique().tolist() == [3, 4, 5]
    assert -2 <= real.min() < real.max() <= -1.5


def test_indices_cover_an_embedding_and_stay_inside_it():
    model = forward("x: Tensor", "return torch.embedding(self.w, x)", parameters=weights(w=(4, 2)))
    [indices] = Original(model, Question(["500"])).outcome.example.arguments()
    assert indices.unique().tolist() == [0, 1, 2, 3]


def test_values_that_give_nan_are_avoided():
    outcome = Original(forward("x: Tensor", "return torch.log(x)"), Question(["50"])).outcome
    assert outcome.result.isfinite().all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "form", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, torch.Tensor.cfloat]
)
def test_nan_is_seen_in_sparse_and_complex_results(form):
    assert [has_nan(form(torch.full((2, 2), x))) for x in (1.0, torch.nan)] == [False, True]


def test_a_named_axis_grows_until_the_model_runs():
    model = forward("x: Tensor", "return torch.select(x, 1, 100)")
    assert Original(model, Question(["batch,time"])).outcome.example.sizes["time"] > 100
    with pytest.raises(OptionError, match=r"does not run on float32\[2, 7\]: .*index 100"):
        Original(model, Question(["batch,time=7"]))


def test_a_large_integer_is_never_taken_for_a_size(tmp_path):
    model = forward("x: Tensor", "return torch.zeros([int(x), int(x)])")
    write(model, tmp_path / "new", "python")
    assert compare_runs(model, tmp_path / "new", "python", Question([":int64"])).differences == []


def test_the_callers_tensors_and_random_state_are_left_alone():
    model = forward("x: Tensor", "return torch.add_(x, torch.rand_like(x))")
    given, state = torch.zeros(3), torch.get_rng_state()
    outcome = Original(model, Question((), (given,))).outcome
    assert (outcome.runs[0].is_random, outcome.changed_arguments) == (True, ("x",))
    assert not given.any() and torch.equal(torch.get_rng_state(), state)
