"""The alert rules that a release generated, in a real Prometheus that scrapes today's daemon."""

import re
import shutil
from pathlib import Path

import yaml

from tests.support import wait_for
from tests.support.daemon import Daemon
from tests.support.mosquitto import Mosquitto
from tests.support.prometheus import prometheus

SMALL = Path(__file__).parent / "grafana-0.1.0" / "small"
RISING, FALLING = {"sum above", "sign is", "ahead above"}, {"sum below", "sign is not", "ahead below"}
UPKEEP = {"TicksSkipped", "DataDropped"}  # which a busy machine may raise


def in_a_hurry(folder, listen):
    """The Prometheus config in a folder of generated files, for a daemon at this address and with no waits."""
    for path in (folder / "prometheus").iterdir():
        text = path.read_text().replace("interval: 10s", "interval: 1s").replace("127.0.0.1:9469", listen)
        path.write_text(re.sub(r"for: \w+", "for: 0s", text))
    return folder / "prometheus/prometheus.yml"


def test_every_kind_of_rule_fires_and_ends_as_it_did(tmp_path):
    folder = shutil.copytree(SMALL, tmp_path / "plant")
    grafanas = yaml.safe_load((folder / "grafana/alerting/plantwatch.yaml").read_text())["groups"][0]["rules"]

    def firing():
        """Equipment alerts by their summary, and the others by name."""
        alerts = (each for each in (ask("alerts") or {"alerts": []})["alerts"] if each["state"] == "firing")
        found = {(each["labels"]["alertname"], each["annotations"]["summary"].partition(": ")[2]) for each in alerts}
        return {summary if name == "EquipmentAbnormal" else name for name, summary in found} - UPKEEP

    def repeated_by_grafana():
        own = (each for each in grafanas if ask("query", query=each["data"][0]["model"]["expr"])["result"])
        return {each["annotations"]["summary"].partition(": ")[2] for each in own}

    with Mosquitto(tmp_path) as broker:
        # No load on this machine may end a sample's life.
        config = (folder / "plant.toml").read_text().replace("mqtt://127.0.0.1:1883", broker.url)
        with (
            Daemon(folder, config.replace('"1s"', '"1h"')) as daemon,
            prometheus(in_a_hurry(folder, f"127.0.0.1:{daemon.port}"), tmp_path) as ask,
        ):
            for value, expected in ("2", RISING), ("-2", FALLING), ("Bad", FALLING | {"MonitorBlind"}):
                with broker.repeating(0.1, lambda _, value=value: {"plant/a": value}):
                    wait_for(lambda expected=expected: firing() == expected, 90, expected)
                    wait_for(lambda expected=expected: repeated_by_grafana() >= expected - {"MonitorBlind"}, 90)
            broker.stop()
            wait_for(lambda: firing() >= FALLING | {"LinkDown"}, 90)
            daemon.stop()
            wait_for(lambda: firing() >= FALLING | {"PlantwatchDown"}, 90)
            assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}
