"""Runs a model under another interpreter's own torch, for `verify --against`.

    python other_side.py FOLDER

It reads FOLDER/request and writes FOLDER/reply. That interpreter may be Python 3.6 with torch 1.0
and has no modelconv, so this file stands alone. modelconv imports `write` and `read` from it.
"""

import enum
import json
import os
import sys
import warnings
from operator import attrgetter
from typing import Any, Dict, List

# The exit codes for an interpreter that lacks a package.
LACKS = {"numpy": 3, "torch": 4}


def write(value: Any, stem: str) -> None:
    """Save tensors and plain values inside containers, without pickle."""
    import numpy
    import torch

    arrays: Dict[str, Any] = {}

    def encoded(part: Any) -> Any:
        if isinstance(part, torch.Tensor):
            tensor = part.detach().cpu()
            tensor = tensor.dequantize() if getattr(tensor, "is_quantized", False) else tensor
            tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
            dtype, key = str(tensor.dtype).split(".")[1], "a%d" % len(arrays)
            # numpy has no bfloat16. A copy has no lazy conjugation, and no later writes.
            arrays[key] = (tensor.float() if dtype == "bfloat16" else tensor.clone()).numpy()
            return {"tensor": key, "dtype": dtype, "grad": part.requires_grad}
        if isinstance(part, (list, tuple)):
            return {"list" if isinstance(part, list) else "tuple": [encoded(x) for x in part]}
        if isinstance(part, dict):
            return {"dict": [[encoded(key), encoded(item)] for key, item in part.items()]}
        if isinstance(part, complex):
            return {"complex": [part.real, part.imag]}
        if isinstance(part, enum.Enum):
            return encoded(part.value)
        if isinstance(part, torch.device):
            return str(part)
        if part is None or isinstance(part, (bool, int, float, str)):
            return part
        raise TypeError("a %s cannot be passed between two interpreters" % type(part).__name__)

    with open(stem + ".json", "w") as file:
        json.dump(encoded(value), file)
    numpy.savez(stem + ".npz", **arrays)


def read(stem: str) -> Any:
    import numpy
    import torch

    def decoded(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        if "tensor" in part:
            tensor = torch.from_numpy(arrays[part["tensor"]].copy(order="C"))
            return tensor.to(getattr(torch, part["dtype"])).requires_grad_(part["grad"])
        if "dict" in part:
            return {decoded(key): decoded(item) for key, item in part["dict"]}
        if "complex" in part:
            return complex(*part["complex"])
        items = [decoded(x) for x in part["list" if "list" in part else "tuple"]]
        return items if "list" in part else tuple(items)

    with open(stem + ".json") as file, numpy.load(stem + ".npz", allow_pickle=False) as arrays:
        return decoded(json.load(file))


def _changed(value: Any, change: Any) -> Any:
    """`value` with each of its tensors changed."""
    if isinstance(value, dict):
        return {key: _changed(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_changed(x, change) for x in value)
    return change(value) if hasattr(value, "requires_grad") else value


def _tensors(value: Any) -> List[Any]:
    found: List[Any] = []
    _changed(value, found.append)
    return found


def _load(path: str) -> Any:
    import torch

    jit: Any = torch.jit
    try:
        return jit.load(path, map_location="cpu")
    except RuntimeError as error:
        if "torchvision" not in str(error):
            raise
    __import__("torchvision")  # It registers its operators.
    return jit.load(path, map_location="cpu")


def _call(function: Any, arguments: Any) -> Dict[str, Any]:
    import torch

    given = _changed(arguments, lambda x: x.detach().clone().requires_grad_(x.requires_grad))
    torch.manual_seed(0)
    start = torch.get_rng_state()
    with torch.set_grad_enabled(any(x.requires_grad for x in _tensors(given))):
        result = _changed(function(*given), lambda x: x.detach().clone())
    return {"result": result, "is_random": not torch.equal(start, torch.get_rng_state())}


def _first_that_runs(request: Dict[str, Any]) -> Dict[str, Any]:
    """Two calls on the first example that gives no NaN, or else on the first that runs."""
    replies = []
    for index, arguments in enumerate(request["examples"]):
        model = _load(request["file"])
        try:
            method = (
                model if request["method"] == "forward" else attrgetter(request["method"])(model)
            )
            reply = dict(_call(method, arguments), index=index)
        except Exception as error:
            replies.append({"index": index, "fails": str(error)})
            continue
        try:
            reply["second"] = _call(method, arguments)["result"]
        except Exception:
            reply["second"] = reply["result"]
        floats = [x for x in _tensors(reply["result"]) if x.is_floating_point() and not x.is_sparse]
        if not any(bool((x.float() != x.float()).any()) for x in floats):
            return reply
        replies.append(reply)
    return min(replies, key=lambda reply: "fails" in reply)


def _submodules(request: Dict[str, Any]) -> Dict[str, Any]:
    """What each submodule gives by itself. Early traces kept no code in theirs."""
    modules, results = dict(_load(request["file"]).named_modules()), {}
    for path, arguments in request["submodules"].items():
        try:
            results[path] = _tensors(_call(modules[path], arguments)["result"])
        except Exception:
            continue
    return {"results": results}


def main(folder: str) -> None:
    warnings.simplefilter("ignore")
    for package in ("torch", "numpy"):
        try:
            __import__(package)
        except Exception as error:
            print(error, file=sys.stderr)
            sys.exit(LACKS[package])
    version = str(sys.modules["torch"].__version__)
    stage = "cannot_take"
    try:
        request = read(os.path.join(folder, "request"))
        stage = "cannot_open"
        reply = _submodules(request) if "submodules" in request else _first_that_runs(request)
        stage = "cannot_give"
        write(dict(reply, torch=version), os.path.join(folder, "reply"))
    except Exception as error:
        write({stage: str(error), "torch": version}, os.path.join(folder, "reply"))


if __name__ == "__main__":
    main(sys.argv[1])
