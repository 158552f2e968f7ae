import os

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in parallel themselves

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.register_profile("random", settings.get_profile("seeded"), derandomize=False)
settings.load_profile("seeded")

# Hypothesis also draws the constants of whatever modules a worker has imported so far, so no two runs would be alike.
providers.is_local_module_file = lambda path: False
