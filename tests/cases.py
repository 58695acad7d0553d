"""The recorded cases in samples/, and comparisons with what the old release recorded.

samples/README.md describes the format.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import torch

SAMPLES = Path(__file__).resolve().parent.parent / "samples"
# Interpreters with real old releases. The tests that need one skip without.
OLD_PYTHONS = list(filter(None, os.environ.get("MODELCONV_OLD_PYTHONS", "").split(os.pathsep)))

_TOLERANCES = {torch.float16: 1e-2, torch.float32: 1e-4, torch.float64: 1e-7}


@dataclass(frozen=True)
class Call:
    method: str
    args: tuple
    result: object


@dataclass(frozen=True)
class Case:
    """An input and its truth. Every access gives fresh tensors, which a model may change."""

    path: Path

    @property
    def name(self):
        return self.path.relative_to(SAMPLES).with_suffix("").as_posix()

    @cached_property
    def facts(self):
        return json.loads(self.path.read_text(encoding="utf-8"))

    @property
    def source(self):
        return self.path.parent / self.facts.get("file", f"{self.path.stem}.pt")

    @property
    def traced(self):
        return self.facts.get("traced", False)

    @property
    def quantized(self):
        return any("scale" in entry for entry in self.facts["state"].values())

    @property
    def state(self):
        return {key: self._decode(entry) for key, entry in self.facts["state"].items()}

    @property
    def packed(self):
        return {key: self._decode(entry) for key, entry in self.facts.get("packed", {}).items()}

    @property
    def attributes(self):
        recorded = self.facts.get("attributes", {})
        return {name: self._decode(value) for name, value in recorded.items()}

    @property
    def extra_files(self):
        return {name: text.encode() for name, text in self.facts.get("extra_files", {}).items()}

    @property
    def calls(self):
        return [
            Call(
                call["method"], self._decode({"tuple": call["args"]}), self._decode(call["result"])
            )
            for call in self.facts["calls"]
        ]

    def check_state(self, state, *, layout=True, ordered=True):
        """Compare a state_dict bit for bit; with `layout`, also its strides and its sharing."""
        recorded = self.facts["state"]
        if self.facts.get("more_state"):
            state = {key: tensor for key, tensor in state.items() if key in recorded}
        arrange = list if ordered else sorted
        assert arrange(state) == arrange(recorded)
        for key, entry in recorded.items():
            tensor = state[key].detach()
            if "sha256" in entry:
                assert tensor.dtype == getattr(torch, entry["dtype"]), key
                assert list(tensor.shape) == entry["shape"], key
                assert hashlib.sha256(_bits(tensor)).hexdigest() == entry["sha256"], key
            else:
                assert_same(tensor, self._decode(entry), key, exact=True)
            if layout and tensor.numel() > 1 and "stride" in entry:
                assert list(tensor.stride()) == entry["stride"], f"strides of {key}"
        for keys in self.facts.get("shared_storage", []) if layout else []:
            assert len({state[key].untyped_storage().data_ptr() for key in keys}) == 1, keys

    def check_module(self, module):
        """Compare a module's state, parameters and attributes, and then the recorded calls."""
        recorded = self.facts["state"]
        # A C++ checkpoint, which has no calls, is given the counter of today's BatchNorm.
        added = () if self.facts["calls"] else ("num_batches_tracked",)
        state = module.state_dict()
        kept = {key: state[key] for key in state if key in recorded or not key.endswith(added)}
        self.check_state(kept, ordered=False)
        parameters = dict(module.named_parameters(remove_duplicate=False))
        for key, entry in recorded.items():
            if entry.get("parameter"):
                assert key in parameters, f"{key} is no parameter"
                assert parameters[key].requires_grad == entry["requires_grad"], key
        for name, value in self.attributes.items():
            assert_same(getattr(module, name), value, name, exact=True)
        self.check_calls(module)

    def check_calls(self, module):
        for index, call in enumerate(self.calls):
            with torch.set_grad_enabled(self.facts.get("grad", False)):
                result = getattr(module, call.method)(*call.args)
            self.check_result(result, call.result, f"call {index} ({call.method})")

    def check_result(self, result, recorded, where="result"):
        assert_same(result, recorded, where, tolerance=self.facts.get("tolerance"))

    @cached_property
    def _arrays(self):
        with np.load(self.path.with_suffix(".npz")) as arrays:
            return dict(arrays)

    def _decode(self, value):
        match value:
            case {"complex": parts}:
                return complex(*parts)
            case {"tuple": items}:
                return tuple(map(self._decode, items))
            case {"list": items}:
                return list(map(self._decode, items))
            case {"dict": pairs}:
                return {key: self._decode(item) for key, item in pairs}
            case {"tensor": key, "scale": scale, "zero_point": zero_point}:
                integers = torch.tensor(self._arrays[key])
                return torch._make_per_tensor_quantized_tensor(integers, scale, zero_point)
            case {"tensor": key, "dtype": dtype}:
                return torch.tensor(self._arrays[key].copy()).to(getattr(torch, dtype))
        return value


def load(name):
    """The case of a name such as "models/1.1.0/net_unet"."""
    path = SAMPLES / f"{name}.json"
    assert path.is_file(), f"there is no case {name}"
    return Case(path)


def find(*folders):
    """The cases below folders of samples/, such as "models" or "models/1.2.0"."""
    paths = [path for folder in folders for path in sorted((SAMPLES / folder).rglob("*.npz"))]
    assert paths, f"there are no cases in {folders}"
    return [Case(path.with_suffix(".json")) for path in paths]


def each(*folders, where=lambda case: True):
    """Run a test once for each case of the folders, as its argument `case`."""
    chosen = list(filter(where, find(*folders)))
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])


def assert_same(actual, expected, where="value", *, exact=False, tolerance=None):
    """Compare types, shapes and values at any depth. `tolerance` replaces that of float32."""
    if isinstance(expected, torch.Tensor):
        assert isinstance(actual, torch.Tensor), f"{where} is a {type(actual).__name__}"
        _assert_same_tensor(actual.detach(), expected, where, exact, tolerance)
    elif isinstance(expected, dict):
        assert isinstance(actual, Mapping) and set(actual) == set(expected), where
        for key, item in expected.items():
            assert_same(actual[key], item, f"{where}[{key!r}]", exact=exact, tolerance=tolerance)
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, type(expected)), f"{where} is a {type(actual).__name__}"
        assert len(actual) == len(expected), f"{where} has {len(actual)} items"
        for index, item in enumerate(expected):
            assert_same(actual[index], item, f"{where}[{index}]", exact=exact, tolerance=tolerance)
    else:
        assert type(actual) is type(expected), f"{where} is {actual!r}, not {expected!r}"
        if isinstance(expected, float):
            margin = 0 if exact else 1e-5
            expected = pytest.approx(expected, rel=margin, abs=margin / 1000, nan_ok=True)
        assert actual == expected, f"{where} is {actual!r}, not {expected!r}"


def _assert_same_tensor(actual, expected, where, exact, tolerance):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{where} is {actual.dtype} {list(actual.shape)},"
        f" not {expected.dtype} {list(expected.shape)}"
    )
    if expected.is_quantized:
        assert actual.q_scale() == expected.q_scale(), f"scale of {where}"
        assert actual.q_zero_point() == expected.q_zero_point(), f"zero point of {where}"
        actual, expected = actual.int_repr(), expected.int_repr()
    if exact:
        assert _bits(actual) == _bits(expected), f"{where} is {actual}, not {expected}"
        return
    margin = _TOLERANCES.get(expected.dtype, 0)
    if tolerance is not None and expected.dtype == torch.float32:
        margin = tolerance
    torch.testing.assert_close(
        actual, expected, rtol=margin, atol=margin, equal_nan=True, msg=lambda m: f"{where}: {m}"
    )


def _bits(tensor):
    packed = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return packed.view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
