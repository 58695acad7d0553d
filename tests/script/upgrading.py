"""Upgrading a snippet of old code, for the before/after tables."""

import re
import textwrap

from modelconv import script
from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from modelconv.writers.torchscript.printer import HELPERS, Printer


def model_of(code, release="1.2", constants=(), **members):
    """A model whose root has `code`, which is whole methods, and the given fields of Module."""
    source = Source("code/model.py", lambda: textwrap.dedent(code))
    root = Module(code=source, **members)
    return Model(root, releases=Releases.of(release), constants=dict(enumerate(constants)))


def program_of(code, release="1.2", constants=(), **members):
    return script.upgrade(model_of(code, release, constants, **members))


def upgraded(code, release="1.2", constants=(), **members):
    """The body of `forward` after the upgrade, as TorchScript with temporaries written out."""
    program = program_of(code, release, constants, **members)
    printer = Printer({index: index for index in program.constants})
    lines = list(printer.function(program.modules[()].methods["forward"], is_method=True))[1:]
    text = textwrap.dedent("\n".join(lines)).replace(f"{HELPERS}.", "")
    for name in re.findall(r"^ *(_\d+) = ", text, re.MULTILINE):
        if len(re.findall(rf"\b{name}\b", text)) == 2:
            match = re.search(rf"^ *{name} = (.*)\n", text, re.MULTILINE)
            rest = text[: match.start()] + text[match.end() :]
            text = re.sub(rf"\b{name}\b", lambda _, value=match[1]: value, rest)
    return text
