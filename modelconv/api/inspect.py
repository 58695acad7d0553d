"""`modelconv.inspect`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from modelconv import script
from modelconv.api.arguments import as_method
from modelconv.api.prepare import Location, Source, name_of, open_source
from modelconv.api.written_by import release_to_ask
from modelconv.errors import ModelConvError
from modelconv.model import Model, Module, Storage, Tensor


@dataclass(frozen=True, kw_only=True)
class TensorSummary:
    # The state_dict key, or "CONSTANTS.cN".
    key: str
    # "parameter", "buffer" or "constant".
    kind: str
    dtype: str
    shape: tuple[int, ...]
    device: str
    requires_grad: bool
    # The key of the first tensor in the same storage, unless this is the first.
    shares_with: str | None = None
    scale: float | None = None
    zero_point: int | None = None
    # PySyft's id, tags and description.
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModuleSummary:
    # The names that lead to the module. The root's path is empty.
    path: tuple[str, ...]
    training: bool | None
    tensors: tuple[TensorSummary, ...]
    # Name -> type.
    attributes: Mapping[str, str]
    methods: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What `inspect` found."""

    source: str
    format: str
    producer: str
    name: str
    checksummed: bool
    has_code: bool
    # Depth first, starting with the root.
    modules: tuple[ModuleSummary, ...]
    constants: tuple[TensorSummary, ...]
    # Name -> size in bytes.
    extra_files: Mapping[str, int]
    details: Mapping[str, str]
    # Totals: state_dict entries, their elements, and the bytes of their distinct storages.
    tensors: int
    elements: int
    nbytes: int
    # The rules that would fire on the code, and what it shows of the inputs of `forward`.
    changes: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    # Texts for `--input` whose shapes fit all of the code, or else how far the search came.
    working_inputs: tuple[str, ...] | None = None
    input_search: str = ""
    # The release for `verify --against`, as "1.2".
    release_to_ask: str | None = None
    warnings: tuple[str, ...] = ()
    # With `code=True`: record name -> text, as saved.
    code: Mapping[str, str] = field(default_factory=dict)


def inspect(
    source: Source,
    *,
    code: bool = False,
    method: str | None = None,
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
    allow_operators: Sequence[str] = (),
) -> Summary:
    """Describe `source`: a path, a URL or a binary file object.

    This reads no weights, runs no code and does not import torch. Code that is damaged or
    refused gives a warning in the summary. With `code`, the summary holds the code as saved.
    The other options are those of `convert`.

    Raises:
        ModelConvError: the source is refused, damaged or cannot be read.
    """
    reading = records, from_format, names_from, written_by, allow_operators
    with open_source(source, *reading, reads_weights=False) as opened:
        model = opened.model
        summary = _summarize(model, name_of(source))
        if summary.has_code:
            summary = _with_upgrade(summary, model, as_method(method))
        return replace(summary, code=script.sources(model)) if code else summary


def _summarize(model: Model, source: str) -> Summary:
    try:
        methods = script.signatures(model)
    except ModelConvError:
        methods = {}  # the upgrade fails for the same cause, and tells it
    owners: dict[Storage, str] = {}
    modules = tuple(
        _module(path, module, tuple(methods.get(path, ())), owners)
        for path, module in model.root.walk()
    )
    state = [tensor for _, tensor in model.root.state()]
    doubt = f"{model.open_keys}; name the release with --written-by"
    return Summary(
        source=source,
        format=model.format,
        producer=model.producer,
        name=model.name,
        checksummed=model.checksummed,
        has_code=script.has_code(model),
        modules=modules,
        constants=tuple(
            _tensor(f"CONSTANTS.c{number}", "constant", tensor, owners)
            for number, tensor in sorted(script.trace_constants(model).items())
        ),
        extra_files={name: content.nbytes for name, content in model.extra_files.items()},
        details=dict(model.details),
        tensors=len(state),
        elements=sum(tensor.numel for tensor in state),
        nbytes=sum(storage.nbytes for storage in {tensor.storage for tensor in state}),
        warnings=(*model.warnings, *([doubt] if model.open_keys else [])),
    )


def _module(
    path: tuple[str, ...], module: Module, methods: tuple[str, ...], owners: dict[Storage, str]
) -> ModuleSummary:
    kinds = dict.fromkeys(module.parameters, "parameter")
    tensors = tuple(
        _tensor(".".join((*path, name)), kinds.get(name, "buffer"), tensor, owners)
        for name, tensor in replace(module, submodules={}).state()
    )
    attributes = {name: attribute.type for name, attribute in module.attributes.items()}
    if module.saved_state:
        attributes.update(module.saved_state.members)
    return ModuleSummary(
        path=path, training=module.training, tensors=tensors, attributes=attributes, methods=methods
    )


def _tensor(key: str, kind: str, tensor: Tensor, owners: dict[Storage, str]) -> TensorSummary:
    shares_with = owners.get(tensor.storage) if tensor.storage.nbytes else None
    owners.setdefault(tensor.storage, key)
    return TensorSummary(
        key=key,
        kind=kind,
        dtype=tensor.dtype.name,
        shape=tensor.shape,
        device=tensor.device,
        requires_grad=tensor.requires_grad,
        shares_with=shares_with,
        scale=getattr(tensor.quantization, "scale", None),
        zero_point=getattr(tensor.quantization, "zero_point", None),
        labels=dict(tensor.labels),
    )


def _with_upgrade(summary: Summary, model: Model, method: str | None) -> Summary:
    from modelconv.script.inputs.description import Description
    from modelconv.script.inputs.entry import entered_by

    summary = replace(summary, release_to_ask=release_to_ask(model))
    try:
        program = script.upgrade(model)
    except ModelConvError as error:
        refusal = f"it converts to no model that runs: {error.cause}"
        return replace(summary, warnings=(*summary.warnings, refusal))
    if method or "forward" in program.modules[()].methods:
        program = entered_by(program, method)
        found = Description(program)
        summary = replace(summary, inputs=tuple(found.lines()), input_search=found.remark())
        summary = replace(summary, working_inputs=found.working_inputs())
    warnings = (*summary.warnings, *program.warnings, *script.fixed_size_warnings(program))
    return replace(
        summary,
        changes=tuple(map(str, program.changes)),
        warnings=tuple(dict.fromkeys(warnings)),
    )
