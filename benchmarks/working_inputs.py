"""How often the search finds an input, among recorded models that take only tensors.

python benchmarks/working_inputs.py FOLDER...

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


def main(folders):
    total = offered = found = slowest = 0
    for source in sources(folders):
        total += 1
        try:
            texts = modelconv.inspect(source).working_inputs
        except modelconv.ModelConvError:
            texts = None
        offered += texts is not None and runs(source, texts)
        start = time.process_time()
        found += runs(source, ())
        slowest = max(slowest, time.process_time() - start)
    print(f"{total} models: inspect offers a working input for {offered}")
    print(f"export finds one for {found}, in at most {slowest:.1f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
