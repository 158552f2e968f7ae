"""Arrays, structures, numbers in text, and units."""

import asyncio
import struct
import tomllib

import pytest
from asyncua import ua
from asyncua.common.structures104 import new_struct, new_struct_field

from plantwatch.cli.browse import browse_command
from plantwatch.connectors.opcua.parts import parse_field
from plantwatch.values.errors import UserError
from tests.daemon.connectors.opcua.watch import Watch
from tests.support import until
from tests.support.opcua import Plant, node_server

either_way = pytest.mark.parametrize("poll", [False, True], ids=["subscribed", "polled"])


def part(name, field=None, **keys):
    return {"node": f"nsu=urn:plant;s={name}"} | ({"field": field} if field else {}) | keys


async def define(plant, *fields, **options):
    """A structure that only the server knows. Returns its data type, and what makes a value of given bytes."""
    members = [new_struct_field(name, kind) for name, kind in fields]
    data_type, (encoding,) = await new_struct(plant.server, plant.namespaces["urn:plant"], "Pair", members, **options)
    return data_type, lambda *packed: ua.ExtensionObject(encoding.nodeid, struct.pack(*packed))


def test_a_field_is_written_with_dots_or_brackets():
    assert parse_field("Phases[0].Amps") == parse_field("Phases.0.Amps") == ("Phases", "0", "Amps")
    assert parse_field("[1][2]") == ("1", "2")
    with pytest.raises(UserError, match="names no element"):
        parse_field("a..b")


def test_a_key_of_another_protocol_is_refused(tmp_path):
    with pytest.raises(UserError, match='"time_field" means nothing to an OPC UA source'):
        Watch(tmp_path, "opc.tcp://plc.invalid", {"a": part("a", time_field="Time")})


@either_way
async def test_elements_share_their_arrays_item_and_go_bad_alone(tmp_path, poll):
    nodes = {"a": part("v", "0"), "b": part("v", "[2]"), "c": part("grid", "1.0"), "d": part("range", "High")}
    values = {"v": [1.0, 2.0, 3.0], "grid": [[1, 2], [3, 4]], "range": ua.Range(0, 16)}
    async with Plant(values) as plant, Watch(tmp_path, plant.url, nodes, poll=poll) as watch:
        await watch.shows(a=1, b=3, c=3, d=16)
        assert [len(each.monitored_item_srv._monitored_items) for each in plant.subscriptions] == [3] * (not poll)
        await plant.set("v", [5.0, 6.0])
        await watch.shows(a=5, b="bad_input")
        assert watch.inbox.problems == {1: 'its array has 2 elements, counted from 0, and none is "2"'}
        await plant.set("v", [float("nan"), 0.0, 7.0])
        await watch.shows(a="bad_input", b=7)
        assert watch.inbox.problems == {}
        await plant.set("v", [1.0, 2.0, 3.0], ua.StatusCodes.UncertainSubNormal)
        await watch.shows(a="uncertain_input", b="uncertain_input")


async def test_what_gives_no_number_says_why(tmp_path):
    cases = {  # the value, the field, and a word of the cause
        "whole": ([1.0, 2.0], None, 'an array of 2; choose a part with "field"'),
        "single": (1.0, "0", 'remove "field"'),
        "member": (ua.Range(0, 1), "Hihg", '"High"'),
        "word": ("on", None, 'the text "on"'),
        "hex": ("03E8", None, "not plainly a decimal"),
        "padded": ("0410", None, "not plainly a decimal"),
        "comma": ("1,234", None, "not plainly a decimal"),
    }
    values = {name: case[0] for name, case in cases.items()} | {"text": " 41.5"}
    nodes = {name: part(name, case[1]) for name, case in cases.items()} | {"text": part("text")}
    async with Plant(values) as plant, Watch(tmp_path, plant.url, nodes) as watch:
        await watch.shows(text=41.5, **dict.fromkeys(cases, "bad_input"))
        for index, (_, _, cause) in enumerate(cases.values()):
            assert cause in watch.inbox.problems[index]


async def test_a_structure_is_never_read_by_a_layout_that_it_no_longer_has(tmp_path):
    double = ua.VariantType.Double
    async with Plant() as plant:
        data_type, pair = await define(plant, ("In", double), ("Out", double))
        await plant.add("p", pair("<dd", 1, 2))
        async with Watch(tmp_path, plant.url, {"a": part("p", "Out")}) as watch:
            await watch.shows(a=2)
            await plant.set("p", pair("<ddd", 1, 9, 2))
            await watch.shows(a="bad_input")
            assert "does not fit" in watch.inbox.problems[0]
            definition = await data_type.read_data_type_definition()
            definition.Fields.reverse()
            await data_type.write_data_type_definition(definition)
            await plant.set("p", pair("<dd", 4, 3), 0x8000)  # "structure changed"
            await watch.shows(a=4)
            assert 3 not in [value for _, value, _ in watch.samples["a"]]


async def test_a_union_gives_the_member_that_it_holds(tmp_path):
    async with Plant() as plant:
        _, either = await define(plant, ("Raw", ua.VariantType.Int16), ("Real", ua.VariantType.Float), is_union=True)
        await plant.add("u", either("<If", 2, 1.5))
        async with Watch(tmp_path, plant.url, {"raw": part("u", "Raw"), "real": part("u", "Real")}) as watch:
            await watch.shows(raw="bad_input", real=1.5)
            await plant.set("u", either("<Ih", 1, -7))
            await watch.shows(raw=-7, real="bad_input")


async def test_the_lines_that_browse_prints_for_node_opcuas_structure_give_its_members(tmp_path, capsys):
    phases = [{"tripped": False, "amps": 7.5}, {"tripped": True, "amps": 0.25}]
    motor = {"name": "M1", "mode": 4, "phases": phases, "runUp": 1200, "speed": -1480}
    with node_server(tmp_path / "node") as server:
        server.order("setMotor", name="M", members=motor | {"torque": 3.5})
        await asyncio.to_thread(browse_command, server.url)
        async with Watch(tmp_path, server.url, tomllib.loads(capsys.readouterr().out), timeout="3s") as watch:
            await watch.shows(M_Mode=4, M_Torque=3.5, M_Phases_0_Amps=7.5, M_Phases_1_Tripped=1, M_RunUp=1200)
            server.order("setMotor", name="M", members=motor | {"speed": 990})
            await watch.shows(M_Torque="bad_input", M_Phases_1_Amps=0.25, M_Speed=990)


async def test_browse_lists_elements_and_numbers_in_text(capsys):
    async with Plant({"text": "41.5", "word": "on", "long": [0.5] * 5000}) as plant:
        await plant.set_unit("long", "mm/s")
        await asyncio.to_thread(browse_command, plant.url)
    printed = capsys.readouterr().out
    signals = tomllib.loads(printed)
    assert signals.keys() == {"text", *(f"long_{index}" for index in range(100))}
    assert signals["long_7"] == part("long", "7", source="dcs", unit="mm/s")
    assert "# long 100: this and later parts" in printed


@either_way
async def test_a_unit_that_contradicts_the_config_is_never_good(tmp_path, poll):
    nodes = {name: part(name, unit="degC") for name in ("right", "wrong", "silent")}
    async with Plant({"right": 20.0, "wrong": 68.0, "silent": 5.0}) as plant:
        await plant.set_unit("right", "°C")
        await plant.set_unit("wrong", "°F")
        async with Watch(tmp_path, plant.url, nodes, poll=poll) as watch:
            await watch.shows(right=20, wrong="bad_input", silent=5)
            assert 68 not in [value for _, value, _ in watch.samples["wrong"]]
            assert 'set unit = "°F"' in watch.inbox.problems[1]
            await plant.set("wrong", 21.0)
            await plant.set_unit("wrong", "°C")  # neither change is announced
            await plant.set_unit("right", "K")
            await watch.shows(right="bad_input", wrong=21)


async def test_an_announced_change_of_unit_comes_before_the_value_in_it(tmp_path):
    async with Plant({"a": 20.0}) as plant:
        await plant.set_unit("a", "°C")
        async with Watch(tmp_path, plant.url, {"a": part("a", unit="degC")}, timeout="60s") as watch:
            await watch.shows(a=20)
            await plant.set_unit("a", "°F")
            await plant.set("a", 68.0, 0x4000)  # "semantics changed"
            await until(lambda: watch.state()["a"] != 20)
            assert watch.state()["a"] == "bad_input"
