"""The ModelDef archive of PyTorch 1.0 to 1.2."""

from modelconv.model import Model, Source, Storage
from modelconv.readers import edits
from modelconv.readers.damage import indispensable, salvaged
from modelconv.readers.members import check_keys
from modelconv.readers.modeldef.descriptor import read_descriptor, text_of
from modelconv.readers.modeldef.modules import TreeReader
from modelconv.readers.modeldef.tensors import TensorTable
from modelconv.readers.records import Records
from modelconv.releases import Releases

# By protoVersion: who wrote it, and the release whose meaning its code is given.
_PRODUCERS = {
    1: ("PyTorch 1.0", "1.0"),
    2: ("a nightly build before PyTorch 1.1", "1.1"),
    3: ("PyTorch 1.1", "1.1"),
    4: ("a nightly build before PyTorch 1.2", "1.2"),
    5: ("PyTorch 1.2", "1.2"),
    6: ("a nightly build after PyTorch 1.2", "1.2"),
}


def read_modeldef(record: Storage, records: Records, *, salvage: bool = False) -> Model:
    """The model that the descriptor in `record` describes."""
    with indispensable():
        descriptor, warnings = read_descriptor(record)
    tensors = TensorTable(descriptor.tensors, records, salvage)
    tree = TreeReader(records, tensors, salvage)
    root = tree.read(descriptor.main_module)
    check_keys(root)
    unclaimed = tensors.unclaimed()
    constants = tensors.all()
    try:
        extra_files = records.extra_files()
    except salvaged(salvage):
        extra_files = {}
    libraries = _libraries(records)
    producer, release = _PRODUCERS[descriptor.proto_version]
    has_code = bool(libraries) or any(module.code for _, module in root.walk())
    model = Model(
        root=root,
        name=text_of(descriptor.main_module.name),
        format="ModelDef archive",
        producer=producer,
        releases=Releases.of(release) if has_code else None,
        constants=constants,
        libraries=libraries,
        extra_files=extra_files,
        checksummed=records.checksummed and record.crc32 is not None,
        details={"protoVersion": str(descriptor.proto_version)},
        warnings=(*warnings, *tree.warnings, *tensors.warnings),
        inputs=tuple(records.paths()),
    )
    used = {tensor.storage.name for tensor in constants.values()}
    used |= {module.code.name for _, module in root.walk() if module.code}
    slips = edits.ownerless("attributes", tree.attributes.unclaimed())
    if not salvage:  # which accounts for the records of lost tensors itself
        slips += edits.ownerless_records(records, used, "tensors", "code")
    return edits.with_slips(model, slips, unclaimed, "tensor ")


def _libraries(records: Records) -> dict[str, Source]:
    keys = [key for key in records.names("libs") if key.endswith(".py")]
    libraries = {
        key.removeprefix("libs/").removesuffix(".py").replace("/", "."): records.source(key)
        for key in keys
    }
    # Nightly builds kept all classes in one record, under unqualified names.
    if "libs.py" in records.top_level():
        libraries[""] = records.source("libs.py")
    return libraries
