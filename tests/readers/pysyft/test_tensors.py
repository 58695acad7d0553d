"""The three serializers at their edges, judged by torch and numpy."""

import io
import os
import pickle
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from modelconv._protos import syft_torch_pb2 as types
from modelconv.errors import DamagedError, LimitError, UnsafeError, UnsupportedError
from tests.cases import assert_same
from tests.readers.pysyft.messages import binary_tensor, state, tensor, weights

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
ARRAYS = arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0))


def npy(array, **options):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, **options)
    return binary_tensor(buffer.getvalue(), types.SERIALIZER_NUMPY)


def saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer, _use_new_zipfile_serialization=False)
    return binary_tensor(buffer.getvalue(), types.SERIALIZER_TORCH)


def edited(message, old, new):
    assert old in message.contents_bin
    return binary_tensor(message.contents_bin.replace(old, new), message.serializer)


@settings(max_examples=60)
@given(ARRAYS, st.sampled_from([(1, 0), (2, 0), (3, 0)]))
def test_any_array_survives_each_serializer(array, version):
    expected = torch.from_numpy(array.T)
    listed = tensor(array.T.flatten().tolist(), array.T.shape, array.dtype.name)
    assert_same(weights(listed)["0"], expected)
    for message in (npy(array.T, version=version), saved(expected)):
        assert_same(weights(message)["0"], expected, exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_floats_are_narrowed_as_torch_does(dtype):
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    values = torch.tensor([*ties, 0.1, -0.0, 7e4, 3.4e38, 1e-7, float("inf")] * 7000)
    message = tensor(values.tolist(), dtype=str(dtype)[len("torch.") :])
    assert_same(weights(message)["0"], values.to(dtype), exact=True)


def test_a_nan_keeps_its_bits():
    signalling = struct.pack("<I", 0x7F800001)
    data = tensor([1.5]).SerializeToString().replace(struct.pack("<f", 1.5), signalling)
    assert weights(data)["0"].view(torch.int32).item() == 0x7F800001


def test_values_that_are_not_packed_are_read():
    one_by_one = b"".join(b"\xb5\x01" + struct.pack("<f", value) for value in (3, 4))
    data = types.TensorData(shape={"dims": [2]}, dtype="float32").SerializeToString()
    assert weights(data + one_by_one + b"\xf8\x07\x01")["0"].tolist() == [3, 4]


def test_a_wrapper_gives_its_child_and_keeps_the_gradient():
    wrapper = tensor([1.0, 2.0], dims=[0])
    wrapper.chain.CopyFrom(tensor([1.0, 2.0]))
    wrapper.grad_chain.CopyFrom(tensor([3.0, 4.0]))
    assert {key: each.tolist() for key, each in weights(wrapper).items()} == {
        "0": [1, 2],
        "0_grad": [3, 4],
    }


def test_keys_are_in_file_order_whatever_is_a_parameter():
    parameter = types.Parameter(tensor=tensor(identity=2), grad=tensor(identity=3))
    message = state(tensor(identity=1), parameter, tensor(identity=4), parameter)
    assert list(weights(message)) == ["0", "1", "1_grad", "2", "3", "3_grad"]


def test_one_id_with_other_values_is_not_shared():
    found = weights(state(tensor([1.0]), tensor([2.0])))
    assert [each.item() for each in found.values()] == [1, 2]


class Command:
    def __reduce__(self):
        return os.getcwd, ()


def with_dtype(name):
    message = tensor()
    message.contents_data.dtype = name
    return message


FLOATS = np.ones(2, "float32")
REFUSALS = {
    "too_few_values": (tensor(dims=[3]), DamagedError, "2 float32 values for the dims"),
    "negative_dims": (tensor(dims=[-1, -2]), DamagedError, "negative dims"),
    "overflow": (tensor([], [0, *[2**31 - 1] * 4]), DamagedError, "overflowing"),
    "rank": (tensor([1.0], [1] * 65), LimitError, "rank"),
    "range": (tensor([256], dtype="uint8"), DamagedError, "uint8 cannot hold"),
    "dtype": (with_dtype("complex64"), UnsupportedError, r"dtype \(complex64\)"),
    "flag": (tensor([1], dtype="qint8"), DamagedError, "is_quantized"),
    "zero_point": (
        tensor([1], dtype="qint8", is_quantized=True, scale=1, zero_point=200),
        DamagedError,
        "zero point",
    ),
    "tensorflow": (binary_tensor(b"x", types.SERIALIZER_TF), UnsupportedError, "serializer TF"),
    "npy_pickle": (npy(np.array([Command()]), allow_pickle=True), UnsafeError, "pickled"),
    "npy_dtype": (npy(FLOATS.astype(">f4")), UnsupportedError, ">f4"),
    "npy_short": (edited(npy(FLOATS), b"(2,)", b"(3,)"), DamagedError, "need 12"),
    "npy_header": (edited(npy(FLOATS), b"False", b"f(1) "), DamagedError, "header"),
    "global": (saved(Command()), UnsafeError, "getcwd"),
    "no_tensor": (saved([1]), DamagedError, "no tensor"),
    "no_stream": (binary_tensor(pickle.dumps(1), 1), DamagedError, "no torch.save stream"),
    "outside": (edited(saved(torch.ones(5)), b"QK\0", b"QK\1"), DamagedError, "outside"),
    "short_storage": (
        binary_tensor(saved(torch.ones(5)).contents_bin[:-1], types.SERIALIZER_TORCH),
        DamagedError,
        "short",
    ),
    "expansion": (saved(torch.ones(1).expand(2**30)), LimitError, "expanded size"),
    "sparse": (saved(torch.eye(2).to_sparse()), UnsupportedError, "sparse"),
}


@pytest.mark.parametrize(("message", "error", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_tensor_is_refused_by_its_key(message, error, cause):
    with pytest.raises(error, match=cause) as caught:
        weights(state(tensor(identity=1), message))
    assert "tensor 1" in caught.value.cause
