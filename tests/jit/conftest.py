"""A torch without the twelve functions, whose private copies of them raise."""

import importlib

import pytest
import torch

import modelconv
from modelconv.jit import loading

PRIVATE = {
    "_script": "script script_method interface",
    "_trace": "trace trace_module",
    "_freeze": "freeze optimize_for_inference",
    "_fuser": "set_fusion_strategy",
    "_async": "fork wait",
    "_serialization": "load save",
}


def forbidden(*arguments, **named):
    raise SystemError("torch's private copy was called")


@pytest.fixture
def installed(monkeypatch):
    """All that `install` changes is put back afterwards."""
    for module, names in PRIVATE.items():
        for name in names.split():
            monkeypatch.setattr(importlib.import_module(f"torch.jit.{module}"), name, forbidden)
            monkeypatch.setattr(torch.jit, name, None, raising=False)
            delattr(torch.jit, name)
    monkeypatch.setattr(torch.jit._recursive, "create_script_module", forbidden)
    monkeypatch.setattr(torch.jit, "__all__", list(torch.jit.__all__))
    monkeypatch.setattr(torch, "load", torch.load)
    monkeypatch.setattr(torch.serialization, "load", torch.load)
    modelconv.jit.install()
    yield
    del torch.jit.ScriptModule.__init_subclass__
    loading.ALLOWED.clear()
