from plantwatch_export import train
from tests.support.health import RECIPE, WATCHED, machine
from tests.support.swap import swap


def test_a_machine_may_not_lose_its_normal(tmp_path):
    for name, machines in ("both", "xy"), ("one", "x"):
        (tmp_path / f"{name}.onnx").write_bytes(train(RECIPE, history=dict.fromkeys(machines, machine(400))).data)
    signals = "".join(f"signals.{name} = {{}}\n" for name in [*WATCHED, "ambient"])
    (config := tmp_path / "plant.toml").write_text(
        f'[[assets]]\nnames = ["x", "y"]\n{signals}monitors.m.model = "both.onnx"'
    )
    assert "m could no longer alarm on y: not in the model" in swap(config, tmp_path / "one.onnx")

    baseline = '{ assets = ["y"], from = 2020-01-01T00:00:00Z, until = 2020-01-02T00:00:00Z }'
    config.write_text(f"{config.read_text()}\nmonitors.m.parameters.baselines = [{baseline}]")
    (tmp_path / "short.onnx").write_bytes(train(RECIPE | {"window": 12}, history={"x": machine(400)}).data)
    assert "m would forget the baseline of y" in swap(config, tmp_path / "short.onnx")
    assert swap(config, tmp_path / "one.onnx") == 0
