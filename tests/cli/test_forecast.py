"""`migrate --check`."""

import pytest
from click.testing import CliRunner

from modelconv.cli import main
from tests.migration.stores import MODEL, SAMPLES, TRUNCATED, fill, records_in


@pytest.fixture
def migrate(tmp_path):
    fixed = {x.name: x.read_bytes() for x in (SAMPLES / "fixed-sizes/1.2.0").glob("fixed_*.pt")}
    files = {"a.pt": MODEL, "cut.pt": TRUNCATED, "sub/cut.pt": TRUNCATED, "notes.txt": b"text"}
    fill(tmp_path / "old", {**files, **fixed})

    def invoke(*options):
        places = [str(tmp_path / "old"), str(tmp_path / "new")]
        arguments = ["migrate", *places, "-j2", "--to=torchscript", *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return invoke


def test_it_groups_by_cause_and_writes_nothing(migrate, tmp_path):
    result = migrate("--check", "--copy-others")
    assert result.exit_code == 1 and not (tmp_path / "new").exists()
    assert result.stdout.startswith("2 files would fail")
    assert "\n    cut.pt\n    sub/cut.pt\n" in result.stdout
    assert "would warn" in result.stdout and "the trace fixed the size" in result.stdout
    assert migrate("--check", "--exclude=cut.pt").exit_code == 0


def test_it_agrees_with_the_real_run(migrate, tmp_path):
    fill(tmp_path / "new", {"a.pt": b"in the way"})
    forecast = records_in(migrate("--check", "--json").stdout)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.pt"]
    assert [group["count"] for group in forecast["cut.pt"]["groups"]] == [2]
    real = records_in(migrate("--json").stdout)
    assert forecast.keys() == real.keys() and real["a.pt"]["status"] == "failed"
    for name, record in real.items():
        assert forecast[name]["status"] == record["status"].replace("converted", "planned")
        for field in ("cause", "warnings", "output_sha256"):
            assert forecast[name][field] == record[field]
    assert (
        records_in(migrate("--check", "--json").stdout)["fixed_batch.pt"]["status"] == "unchanged"
    )
