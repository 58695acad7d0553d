"""Migrate a store to safetensors in rounds, checking a sample of each before going on.

usage: python migrate_in_rounds.py OLD NEW
"""

import sys
from pathlib import Path

import modelconv

FILES_PER_ROUND = 100
TOLERATED_SHARE_OF_FAILURES = 0.5


def main(old: Path, new: Path) -> int:
    with modelconv.Migration(old, new, to="safetensors") as migration:
        state = migration.initialize()  # resumes from the journal
        print(f"{len(state.finished)} finished before, {len(state.pending)} to do")

        while state.pending:
            result = migration.next(state, state.pending[:FILES_PER_ROUND])
            state, metrics = result.state, result.metrics
            print(f"round {state.round}: {metrics['converted']} of {metrics['files']} converted")

            for report in result.outputs:
                if report.status == "failed":
                    print(f"  {report.source!r}: {report.cause!r}")
            if metrics["failed"] > TOLERATED_SHARE_OF_FAILURES * metrics["files"]:
                sys.exit("too many failures; the next run goes on from here")

            converted = [report for report in result.outputs if report.status == "converted"]
            for report in converted[:1]:
                check = modelconv.verify(old / report.source, new / report.output)
                if check.differences:
                    sys.exit(f"{report.output!r} differs from its source")
    return 1 if state.failed else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
