"""The errors that the library raises, one class per kind of defect."""

from modelconv.redaction import redacted, shown


class ModelConvError(Exception):
    """A refusal or failure. Its text names the file, the cause and what to do."""

    def __init__(self, cause: str, advice: str = "", file: str = "") -> None:
        # Any option may be a URL, and any text of another library may quote one.
        self.cause, self.advice = redacted(cause), redacted(advice)
        super().__init__(self.cause)
        # Inner layers seldom know the file; the public functions fill it in.
        self.file = shown(file)

    def __str__(self) -> str:
        message = f"{self.file}: {self.cause}" if self.file else self.cause
        return f"{message}\n{self.advice}" if self.advice else message


class UnknownFormatError(ModelConvError):
    """The input is no model file that modelconv reads."""

    # What it is instead, as "an ONNX model", where that is known.
    kind = ""


class DamagedError(ModelConvError):
    """The input is cut short, corrupt or contradicts itself."""


class UnsupportedError(ModelConvError):
    """The input is sound, but holds something that the output cannot express."""


class UnsafeError(ModelConvError):
    """The input asks for something that could reach outside the model."""


class LimitError(ModelConvError):
    """The input is past one of the limits in `limits.py`."""


class CodeError(ModelConvError):
    """The model's code is refused. Its weights can still be converted."""


class OptionError(ModelConvError):
    """An argument is wrong, or does not fit the input."""


class NotRunError(OptionError):
    """`verify` found the weights equal, and no method or no input to run the models on."""


class OutputError(ModelConvError):
    """The output cannot be written."""
