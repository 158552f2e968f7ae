import pytest

from plantwatch.config.assets import Assets
from plantwatch.config.plan import make_plan
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert
from tests.support.timeline import Sum, Timeline


@pytest.mark.parametrize("order", [1, -1])
def test_a_chain_of_monitors_has_a_limit(order):
    def chain(length):
        tasks = {f"m{n}": Sum([f"s{n}"]) for n in range(length)[::order]}
        return Timeline(tasks, {f"s{n}": {"monitor": f"m{n - 1}", "output": "now"} for n in range(1, length)})

    assert chain(50).play("7", "s0").shown("m49") == "7"
    with pytest.raises(UserError, match="over 50 monitors feed each other"):
        chain(400)


def test_windows_that_could_not_fit_in_memory_are_refused_before_they_are_made():
    table = {"names": [f"a{n}" for n in range(10_000)], "signals": {"a": {}}, "monitors": {"m": {"model": "m"}}}
    with pytest.raises(UserError, match='"m": 10,000 assets with a window of 100,000'):
        make_plan([convert(table, Assets)], {}, lambda *_: Sum(window=100_000))
