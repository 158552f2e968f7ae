"""The short forms of the fault run and of the reload benchmark."""

from tests.bench.faults import faults
from tests.bench.faults.checks import differences_from_replay
from tests.bench.faults.run import run
from tests.bench.reloads import reloads

SHORT = (
    faults.pause,
    faults.sink_edit_in_broker_stall,
    faults.server_restart,
    faults.kill_on_full_disk,
    faults.broken_model,
    faults.clock_back,
    faults.broker_restart,
    faults.clock_forward,
    faults.new_source,
    faults.state_deleted,
    faults.lab_file_edited,
)


async def test_one_fault_of_each_kind(tmp_path):
    _, found = await run(tmp_path, 1, lambda _: SHORT)
    del found["growth"]  # memory takes longer than this to settle
    assert all(count for count, _ in found.values())
    assert {name: wrong for name, (_, wrong) in found.items() if wrong} == {}


async def test_replay_closes_ticks_when_the_daemon_did_for_a_server_that_grants_slower_intervals(tmp_path):
    rig, found = await run(tmp_path, 1, lambda _: [faults.calm], [differences_from_replay])
    count, differences = found["differences_from_replay"]
    assert count
    assert not set(differences) & set(rig.heard.payloads())  # a starved daemon may skip ticks that replay runs


def test_reloads_leave_nothing_behind(tmp_path):
    early, late = reloads(tmp_path, [4, 16])
    assert late["plans"] == 1
    assert late["objects"] < early["objects"] + 1500
    assert late["threads"] <= early["threads"] + 4  # pools fill as they are needed
    assert late["descriptors"] <= early["descriptors"] + 4
