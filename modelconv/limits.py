"""Every limit on input, with its reason.

Each lies well above real files, and low enough that a file past it is refused within seconds
and in less than 1 GiB of memory.
"""

from modelconv.errors import LimitError

MIB = 1 << 20
GIB = 1 << 30

# A zip's directory is held in memory, at about 100 bytes a record.
MAX_RECORDS = 500_000
MAX_DIRECTORY_BYTES = 32 * MIB
# Trained weights hardly compress. Any zip may inflate to the allowance, as one of zeros does.
MAX_INFLATION_RATIO = 200
MAX_INFLATION_ALLOWANCE_BYTES = GIB

# A descriptor is parsed whole. A tensor takes about 250 bytes of JSON, with 30 keys and values.
MAX_JSON_BYTES = 64 * MIB
MAX_JSON_VALUES = 5_000_000
# Two bytes of protobuf can ask for a message of a hundred.
MAX_BINARY_DESCRIPTOR_BYTES = 8 * MIB

MAX_TENSORS = 200_000
MAX_MODULES = 100_000
# Parameters, buffers and attributes of all modules together.
MAX_MEMBERS = 1_000_000
# Readers, writers and torch itself recurse once or more for each level.
MAX_MODULE_DEPTH = 128
# A key repeats the names of all its ancestors, so one long name could fill the memory.
MAX_KEY_CHARACTERS = 4096
MAX_ALL_KEY_CHARACTERS = 32_000_000
# Most of torch's kernels stop here too.
MAX_RANK = 64
# What views with stride 0 or overlapping rows add to their storages when they are written whole.
MAX_EXPANDED_BYTES = GIB

# A vocabulary of a million words takes 3 million steps.
MAX_PICKLE_BYTES = 64 * MIB
MAX_PICKLE_STEPS = 4_000_000
# A value counts each time it is referred to, since a few references can double it at each level.
MAX_PICKLE_VALUES = 8_000_000
# In data.pkl, each level of modules takes two levels of the pickle.
MAX_PICKLE_DEPTH = 2 * MAX_MODULE_DEPTH + 64
MAX_ATTRIBUTE_DEPTH = 32

# All code of a model is held as one tree. A traced ResNet-152 has about 1,500 statements.
MAX_CODE_BYTES = 32 * MIB
MAX_STATEMENTS = 250_000
# Python's parser takes about a kilobyte for each, so they are counted before it runs.
MAX_CODE_SYMBOLS = 2_500_000
# Python's own parser stops at 100 levels of indentation, and generated code adds a few.
MAX_CODE_DEPTH = 90
# A tuple of tuples can double its type with each line.
MAX_TYPE_PARTS = 10_000

# A PySyft message is parsed whole, and protobuf stops here.
MAX_MESSAGE_BYTES = 2 * GIB - 1
# A State has two fields for each tensor.
MAX_MESSAGE_FIELDS = 500_000
# A compressed message may inflate by the ratio, or to the allowance. One byte of it can take
# sixteen once it is parsed.
MAX_MESSAGE_INFLATION_RATIO = 32
MAX_MESSAGE_ALLOWANCE_BYTES = 32 * MIB
# The header of a safetensors file given as --names-from, at about 100 bytes a tensor.
MAX_NAMES_HEADER_BYTES = 16 * MIB


def code_symbols(code: str) -> int:
    """How many operators, brackets, separators and line ends the code has."""
    return sum(map(code.count, "\n;,.:=([{+-*/%<>&|^~@")) + code.count(" ") // 4


def require(amount: int, limit: int, what: str, advice: str = "") -> None:
    """Refuse an `amount` past `limit`. `what` names it, as in "the number of tensors"."""
    if amount > limit:
        raise exceeded(limit, what, advice)


def exceeded(limit: int, what: str, advice: str = "") -> LimitError:
    return LimitError(
        f"{what} is past the limit of {limit:,}",
        advice or "Real models stay far below it, so the file is probably damaged or hostile.",
    )
