"""`allow_operators`: the user admits the operators that other libraries have registered."""

from dataclasses import replace

from modelconv.api.arguments import as_texts
from modelconv.errors import OptionError
from modelconv.model import Model


def as_namespaces(value: object) -> tuple[str, ...]:
    names = as_texts(value, "allow_operators")
    for name in names:
        if not name.isidentifier():
            advice = 'Give the part before "::", such as "deepmd" for deepmd::border_op.'
            raise OptionError(f"{name!r} is no namespace of operators", advice)
    return names


def with_operators(model: Model, namespaces: tuple[str, ...]) -> Model:
    """The model with the schemas that torch has now. No library is imported for them."""
    if not namespaces:
        return model
    import torch

    texts = [str(schema) for schema in torch._C._jit_get_all_schemas()]
    found = {name: tuple(x for x in texts if x.startswith(f"{name}::")) for name in namespaces}
    return replace(model, library_schemas=found)
