"""Gives layers the weights that quantized, frozen and mobile files keep outside the state_dict."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from modelconv.errors import ModelConvError
from modelconv.model import DType, Instance, Model, Module, parts


def unpacked(model: Model, salvage: bool) -> Model:
    """The model with each packed or frozen weight as a member of its layer."""
    is_later = model.releases is not None and model.releases.first >= (1, 5)
    may_be_frozen = is_later and bool(model.other_constants or model.root.training is None)
    if not may_be_frozen and not any(_may_hide_weights(x) for _, x in model.root.walk()):
        return model
    # Imported here, so that other models do not pay for loading the compiler.
    from modelconv.script.frontend.archive import Archive
    from modelconv.script.quantization.unpack import early, frozen, layers

    def each(root: Module, change: Callable[[Module], Module]) -> Module:
        def attempt(module: Module) -> Module:
            with suppress(ModelConvError) if salvage else nullcontext():
                module = change(module)
            return module

        return root.changed(attempt)

    archive = Archive(model)
    if may_be_frozen and frozen.is_frozen(model):
        model = frozen.thawed(model, archive)
    root = each(model.root, lambda module: layers.restored(module, archive))
    root = each(root, lambda module: early.without_addresses(module, archive))
    return replace(model, root=each(each(root, layers.with_own_weights), layers.without_strays))


def _may_hide_weights(module: Module) -> bool:
    values = [attribute.value for attribute in module.attributes.values()]
    return (
        module.saved_state is not None
        or any(isinstance(part, Instance) for part, _ in parts(values))
        or any(x.dtype is DType.uint8 and "packed" in name for name, x in module.buffers.items())
    )
