"""Settings for the whole suite."""

import pytest
import torch
from hypothesis import settings

pytest.register_assert_rewrite("tests.cases")

# Property tests try the same examples on every run, however busy the machine is.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The models are tiny, and test processes may run side by side.
torch.set_num_threads(1)
