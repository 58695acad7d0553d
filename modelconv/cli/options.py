"""The options that several commands share. Each is named as the library's keyword."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from modelconv.api.devices import device_name
from modelconv.api.formats import FORMATS, choose_format
from modelconv.api.libraries import as_namespaces
from modelconv.api.written_by import as_release
from modelconv.errors import OptionError
from modelconv.readers import FROM_FORMATS


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _checked(normal_form: Callable[[str], object]) -> Callable[..., object]:
    def check(context: click.Context, parameter: click.Parameter, text: str) -> object:
        try:
            return normal_form(text)
        except OptionError as error:
            raise click.BadParameter(f"{error.cause}. {error.advice}") from error

    return check


def _renames(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    parts = [text.partition("=") for text in texts]
    if not all(old and sign for old, sign, _ in parts):
        raise click.BadParameter("write OLD=NEW, as in '|=.', or 'module.=' to drop the text")
    return tuple((old, new) for old, _, new in parts)


records_option = click.option(
    "--records", metavar="PATH", help="The zip or folder with the records of a bare descriptor."
)
memory_log_option = click.option(
    "--memory-log", metavar="FILE", help="Log every allocation, in TensorFlow's format."
)
input_option = click.option(
    "--input",
    "inputs",
    metavar="SHAPE[:DTYPE]",
    multiple=True,
    help="One argument of forward, as batch,3,224,224:float32, where a name makes an axis"
    " dynamic. Or real data: a .npy, .npz or .pt file.",
)
method_option = click.option(
    "--method", metavar="NAME", help="Take this method for forward: decode, or encoder.forward."
)
tolerance_option = click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="NUMBER",
    help="For floats.  [default: by dtype, 1e-4 for float32]",
)
library_options = _together(
    click.option(
        "--allow-operators",
        metavar="NAMESPACE",
        multiple=True,
        callback=_checked(lambda texts: as_namespaces(x for it in texts for x in it.split(","))),
        help="Let the code call another library's operators, as deepmd. Repeatable.",
    ),
    click.option(
        "--import",
        "libraries",
        metavar="MODULE",
        multiple=True,
        help="Import this module, or load this .so file, which registers them. Repeatable.",
    ),
)
source_options = _together(
    click.option(
        "--from",
        "from_format",
        type=click.Choice(list(FROM_FORMATS)),
        metavar="FORMAT",
        help=f"The source's format, where its content leaves a doubt: {', '.join(FROM_FORMATS)}.",
    ),
    click.option(
        "--names-from",
        metavar="FILE",
        help="Name a PySyft State's tensors after this state_dict or safetensors file.",
    ),
    click.option(
        "--written-by",
        metavar="RELEASE",
        callback=_checked(as_release),
        help="The release of PyTorch that wrote the source, as 1.8, where it leaves a doubt.",
    ),
    library_options,
)
weight_options = _together(
    click.option("--constants", is_flag=True, help="Weights: include a trace's constants."),
    click.option("--dequantize", is_flag=True, help="Quantized weights and code as plain floats."),
    click.option("--float32", is_flag=True, help="Half weights and code as float32."),
    click.option(
        "--rename",
        metavar="OLD=NEW",
        multiple=True,
        callback=_renames,
        help="Weights: replace literal text in the keys. Repeatable.",
    ),
)
conversion_options = _together(
    click.option(
        "--to",
        type=click.Choice(list(FORMATS)),
        help="The output's format. By default its suffix decides, or else state-dict.",
    ),
    click.option(
        "--device",
        "map_location",
        metavar="DEVICE",
        default="cpu",
        show_default=True,
        callback=_checked(device_name),
        help="The device to record for the tensors, or 'keep'.",
    ),
    weight_options,
    click.option(
        "--salvage", is_flag=True, help="Weights: write what is intact in a damaged file."
    ),
    input_option,
    source_options,
)


def load_libraries(names: Sequence[str]) -> None:
    if names:
        from modelconv.jit.libraries import import_libraries  # which imports torch

        import_libraries(names)


def check_usage(options: Mapping[str, Any], destination: str = "") -> None:
    """Exit with code 2 if one of `conversion_options` does not go with the format."""
    try:
        choose_format(options["to"], destination).check_options(**options)
    except OptionError as error:
        raise click.UsageError(f"{error.cause}. {error.advice}") from error
