import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The developer's own settings must not reach the commands under test.
for name in [name for name in os.environ if name.startswith("GPUWATCH_")]:
    del os.environ[name]
os.environ["GPUWATCH_CONFIG"] = os.devnull
