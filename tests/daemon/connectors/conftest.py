import pytest

from tests.support.mosquitto import Mosquitto


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def quick_probes(monkeypatch):
    """A connection judges the broker's silence five times as fast."""
    for name, seconds in {"INTERVAL": 0.2, "ALLOWANCE": 0.3, "STALLED": 0.6}.items():
        monkeypatch.setattr(f"plantwatch.connectors.mqtt.lag.{name}", seconds)
