"""How often the search finds an input, among recorded models that take only tensors.

python benchmarks/working_inputs.py inspect|run FOLDER...

`inspect` searches on shapes alone, and `run` as `export` and `verify --run` do.
Each folder holds cases in the format of samples/README.md. An input counts if the model runs on it.
"""

import json
import sys
import time
from pathlib import Path

import modelconv
from modelconv.api.prepare import open_prepared
from modelconv.runtime.examples import Question
from modelconv.runtime.running import quietly
from modelconv.verification.original import Original


def sources(folders):
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*.npz")):
        case = json.loads(path.with_suffix(".json").read_text())
        calls = [call for call in case.get("calls", []) if call["method"] == "forward"]
        if calls and all(isinstance(x, dict) and "tensor" in x for x in calls[0]["args"]):
            yield path.parent / case.get("file", f"{path.stem}.pt")


def runs(source, texts):
    try:
        with open_prepared(source) as model, quietly():
            Original(model, Question(texts))
    except modelconv.ModelConvError as error:
        print(f"{source} {texts}: {error.cause}")
        return False
    return True


def offered_by_inspect(files):
    offered = failed = 0
    for source in files:
        if (texts := modelconv.inspect(source).working_inputs) is not None:
            offered += 1
            failed += not runs(source, texts)
    print(f"{len(files)} models: inspect offers an input for {offered}, and {failed} of those fail")


def found_by_running(files):
    found = slowest = 0
    for source in files:
        start = time.process_time()
        found += runs(source, ())
        slowest = max(slowest, time.process_time() - start)
    print(f"{len(files)} models: an input is found for {found}, in at most {slowest:.1f} s")


if __name__ == "__main__":
    measure = {"inspect": offered_by_inspect, "run": found_by_running}[sys.argv[1]]
    measure(list(sources(sys.argv[2:])))
