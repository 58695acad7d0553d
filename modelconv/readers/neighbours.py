"""Files that are mistaken for old models: what each one is, and the way forward."""

import re

from modelconv.errors import UnknownFormatError
from modelconv.readers import sniffing
from modelconv.readers.blob import Blob

_WHAT_IS_READ = (
    "modelconv reads what torch.jit.save and torch::save wrote in PyTorch 1.0 to 2.15,"
    " and the protobuf files of PySyft 0.2."
)
_UNPACK = "Unpack it, and convert the model inside."
TORCH_SAVE = (
    "an ordinary torch.save file",
    "It needs no conversion: open it with torch.load(path, weights_only=True).",
)
_TENSORFLOW = "Open it with TensorFlow. " + _WHAT_IS_READ

# A pattern that the first bytes match, what the file then is, and what to do.
_BY_HEAD = (
    (
        rb"\Z",
        "empty (0 bytes), and holds no tensors",
        "The download or copy has failed: fetch the file again."
        " (An empty PySyft State or Size is also 0 bytes.)",
    ),
    (
        rb"PYTORCH1",
        "a PYTORCH1 container, from a preview build before PyTorch 1.0",
        "No release reads it. Export the model again from its source, or use that preview build.",
    ),
    (rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a", *TORCH_SAVE),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle",
        "If you trust it, open it with the program that wrote it. " + _WHAT_IS_READ,
    ),
    (
        rb".{4}\0{4}\{[\"}]",
        "a safetensors file",
        "It needs no conversion: open it with safetensors.torch.load_file(path).",
    ),
    (rb"\x89HDF", "an HDF5 file, as Keras writes", "Open it with Keras or h5py."),
    (rb"\x93NUMPY", "a NumPy array", "Open it with numpy.load(path)."),
    (rb"GGUF", "a GGUF model", "Open it with llama.cpp or the gguf package."),
    (rb".{4}TFL3", "a TensorFlow Lite model", _TENSORFLOW),
    (rb".{4}PTMF", "a PyTorch Mobile flatbuffer", "Open it with PyTorch's lite interpreter."),
    (rb".{4}ET\d\d", "an ExecuTorch program", "Open it with ExecuTorch."),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh[1-9]", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (rb"Rar!", "a RAR archive", _UNPACK),
    (
        rb".{257}ustar",
        "a tar archive",
        f"{_UNPACK} If torch.save of PyTorch 0.1 wrote it, torch.load opens it.",
    ),
    (rb"\0{512}", "filled with zeros at its start", "The download or copy did not finish."),
)
_BY_TEXT = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the model itself",
        "Run `git lfs pull` in its repository, or download the raw file.",
    ),
    (
        rb"(?i)<(!doctype html|html|head|body|meta|script|!--)",
        "an HTML page, not a model",
        "The download saved a web page. Fetch the file by its raw or direct link.",
    ),
    (
        rb"<\?xml",
        "an XML document, not a model",
        "The download may have saved a server's error message. Read it, and fetch the file again.",
    ),
)
# A GraphDef starts with a node: its name, and then an operator in camel case.
_GRAPH_DEF = rb"\x0a[\x80-\xff]*.\x0a.[\w./-]+\x12.(Placeholder|Const|Variable|VarHandleOp|NoOp)"


def refuse_known_file(blob: Blob, head: bytes) -> None:
    """Raise if the file is of a kind that is known by its first bytes, and is not read here."""
    for table, start in ((_BY_HEAD, head), (_BY_TEXT, sniffing.leading_text(head))):
        for pattern, kind, advice in table:
            if re.match(pattern, start, re.DOTALL):
                raise refusal(kind, advice)
    if sniffing.looks_like_onnx(blob):
        raise refusal("an ONNX model", "Open it with ONNX Runtime. " + _WHAT_IS_READ)
    if re.match(_GRAPH_DEF, head, re.DOTALL):
        raise refusal("a TensorFlow GraphDef", _TENSORFLOW)


def unknown_file(head: bytes) -> UnknownFormatError:
    return UnknownFormatError(
        f"this is no model file that modelconv knows (it starts with {head[:12]!r})", _WHAT_IS_READ
    )


def unknown_archive(names: list[str], container: str) -> UnknownFormatError:
    """The refusal of a zip or folder with no descriptor, by the `names` at its top."""
    if "archive_format" in names or "serialized_exported_program.json" in names:
        return refusal("a torch.export archive", "Open it with torch.export.load(path).")
    if "saved_model.pb" in names:
        return refusal("a TensorFlow SavedModel", _TENSORFLOW)
    if "model.weights.h5" in names:
        return refusal("a Keras model", "Open it with keras.saving.load_model(path).")
    if "model.py" in names and "weights.pt" in names:
        return refusal("a model as Python code", "It needs no conversion: import its model.py.")
    if ".data/" in names:
        return refusal("a torch.package archive", "Open it with torch.package.PackageImporter.")
    if names and all(name.endswith(".npy") for name in names):
        return refusal(f"a {container} of NumPy arrays", "Open them with numpy.load.")
    if "tensors/" in names:
        return UnknownFormatError(
            f"this {container} holds the records of a ModelDef archive, but no model.json",
            "If the descriptor is a file of its own, convert that, with --records naming this.",
        )
    held = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "") or "nothing"
    advice = {
        "zip": f"If a model file is inside, unzip it and convert that. {_WHAT_IS_READ}",
        "folder": "Name one model file, or convert a folder of them with `modelconv migrate`.",
    }
    return UnknownFormatError(
        f"this {container} has no model.json or data.pkl (it holds {held})", advice[container]
    )


def refusal(kind: str, advice: str) -> UnknownFormatError:
    error = UnknownFormatError(f"this is {kind}", advice)
    error.kind = kind
    return error
