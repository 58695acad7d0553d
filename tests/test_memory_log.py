import gc
import io
import re

import pytest
import torch
from click.testing import CliRunner
from google.protobuf import text_format

import modelconv
from modelconv import memory_log
from modelconv._protos import memory_log_pb2
from modelconv.cli import main
from modelconv.errors import OutputError
from modelconv.model import DType
from modelconv.text import byte_size
from tests.migration.stores import CASE, MODEL, OTHER_MODEL, fill

SOURCE = CASE.with_suffix(".pt")


def parse(text):
    for line in text.splitlines():
        name, fields = re.fullmatch(r"__LOG_MEMORY__ MemoryLog(\w+) \{ (.*) \}", line).groups()
        yield name, text_format.Parse(fields, getattr(memory_log_pb2, f"MemoryLog{name}")())


def replay(text):
    """The peak, and the sizes of what is never released."""
    held, seen, peak = {}, set(), 0
    for name, message in parse(text):
        if name.endswith("Deallocation"):
            del held[message.allocator_name, message.allocation_id]
        elif name.endswith("Allocation"):
            is_raw = name == "RawAllocation"
            place = message if is_raw else message.tensor.allocation_description
            key = (place.allocator_name, place.allocation_id)
            assert key not in seen and message.step_id > 0
            seen.add(key)
            held[key] = place.num_bytes if is_raw else place.allocated_bytes
            peak = max(peak, sum(held.values()))
    return peak, sorted(held.values())


def test_the_lines_are_tensorflows():
    log, weight = io.StringIO(), torch.zeros(2, 3)
    address = weight.data_ptr()
    with memory_log.step(log, 'a "b"\n', step_id=1) as step:
        with memory_log.holding("read", 5):
            memory_log.tensor("fc.weight", weight)
        memory_log.tensor("corner", weight[0, 0])
        memory_log.tensor("none", torch.zeros(0, dtype=torch.float16))
    del weight
    raw = 'allocation_id: 4294967297 allocator_name: "modelconv"'
    place = (
        "allocation_description { requested_bytes: 24 allocated_bytes: 24"
        f' allocator_name: "torch_cpu" allocation_id: 4294967298 ptr: {address} }}'
    )
    whole = (
        'step_id: 1 kernel_name: "fc.weight" tensor { dtype: DT_FLOAT'
        f" shape {{ dim {{ size: 2 }} dim {{ size: 3 }} }} {place} }}"
    )
    corner = f'step_id: 1 kernel_name: "corner" tensor {{ dtype: DT_FLOAT shape {{ }} {place} }}'
    empty = 'step_id: 1 kernel_name: "none" tensor { dtype: DT_HALF shape { dim { } } }'
    assert log.getvalue().splitlines() == [
        f"__LOG_MEMORY__ MemoryLog{name} {{ {fields} }}"
        for name, fields in [
            ("Step", r'step_id: 1 handle: "a \"b\"\n"'),
            ("RawAllocation", f'step_id: 1 operation: "read" num_bytes: 5 {raw}'),
            ("TensorAllocation", whole),
            ("TensorOutput", whole),
            ("RawDeallocation", f'step_id: 1 operation: "read" {raw}'),
            ("TensorOutput", corner),
            ("TensorOutput", empty),
            ("TensorDeallocation", 'allocation_id: 4294967298 allocator_name: "torch_cpu"'),
        ]
    ]
    assert step.peak_bytes == 29


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_dtype_has_tensorflows_number():
    numbers = [4, 6, 5, 3, 9, 19, 1, 2, 8, 18, 10, 11, 12, 13, 14]
    log = io.StringIO()
    with memory_log.step(log, "dtypes"):
        for dtype in DType:
            memory_log.tensor(dtype.name, torch.empty(0, dtype=getattr(torch, dtype.name)))
    assert [message.tensor.dtype for _, message in list(parse(log.getvalue()))[1:]] == numbers


def test_when_it_is_off_a_stream_is_not_even_wrapped():
    stream = iter([b"piece"])
    with memory_log.step(None, "file") as step:
        assert step is None and memory_log.pieces("read", stream) is stream


def test_convert_releases_all_that_it_holds_and_reports_the_peak(tmp_path):
    log = tmp_path / "log"
    report = modelconv.convert(SOURCE, tmp_path / "out.pt", memory_log=log)
    assert replay(log.read_text()) == (report.peak_bytes, [])
    assert report.peak_bytes > 0 and "Tensor" not in log.read_text()


@pytest.mark.parametrize("loader", ["load_state_dict", "load"])
def test_a_loaders_tensors_are_released_when_they_are_freed(tmp_path, loader):
    log = tmp_path / "log"
    loaded = getattr(modelconv, loader)(SOURCE, memory_log=log)
    state = loaded if loader == "load_state_dict" else loaded.state_dict()
    sizes = sorted(tensor.untyped_storage().nbytes() for tensor in state.values())
    gc.collect()
    assert replay(log.read_text())[1] == sizes
    del loaded, state
    gc.collect()
    assert replay(log.read_text())[1] == []


def test_migrate_logs_a_step_for_each_file(tmp_path):
    old, log = fill(tmp_path / "old", {"a.pt": MODEL, "b.pt": OTHER_MODEL}), tmp_path / "log"
    arguments = ["migrate", str(old), str(tmp_path / "new"), f"--memory-log={log}"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    steps = {step.handle: step.step_id for name, step in parse(log.read_text()) if name == "Step"}
    assert steps == {"a.pt": 1, "b.pt": 2}
    peak, held = replay(log.read_text())
    assert f"in one worker: {byte_size(peak)}" in result.stdout and not held


def test_only_an_earlier_log_is_replaced(tmp_path):
    for name in ("first", "second"):
        with memory_log.step(tmp_path / "log", name):
            pass
    assert [step.handle for _, step in parse((tmp_path / "log").read_text())] == ["second"]
    source = fill(tmp_path, {"a.pt": MODEL}) / "a.pt"
    with pytest.raises(OutputError, match="no memory log"):
        modelconv.convert(source, tmp_path / "out.pt", memory_log=source)
    assert source.read_bytes() == MODEL
