"""The samples themselves."""

import re

from tests import cases


def test_no_sample_names_a_folder_of_the_machine_that_made_it():
    # The recorder's /proc/self/cwd stands for any folder.
    source_path = re.compile(rb"(?<![\w./-])/(?!proc/self/cwd/)(?:[\w.-]+/)+\w+\.py\(\d+\)")
    files = (path for path in cases.SAMPLES.rglob("*") if path.is_file())
    assert [path for path in files if source_path.search(path.read_bytes())] == []
