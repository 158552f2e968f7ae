"""Take out of a snapshot what a new config rules out: another source's values, and those that now count as failures."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.config.plan import Plan
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.intake import Rules, is_sentinel
from plantwatch.engine.log import pieces
from plantwatch.engine.quality import BAD, FIRST_BAD, Reason, verdict
from plantwatch.engine.runs import held
from plantwatch.engine.snapshot import Keys, Snapshot, Table, match
from plantwatch.engine.wiring import Circuit
from plantwatch.values.errors import UserError
from plantwatch.values.units import contradicts

Mask = NDArray[np.bool_]


def revise(tables: Sequence[Table], plan: Plan) -> tuple[list[Table], Keys]:
    """The tables for this plan, and the keys of the channels that have another source now.

    Raises UserError where the plan would take a signal in another unit than the last did, unawares.
    """
    circuit, now = plan.circuit, plan.circuit.provenance
    foreign = np.zeros(len(circuit.keys), bool)
    stricter = np.ones(len(circuit.keys), bool)
    # The same name under another key has another address or unit.
    names = [table.columns["name"] for table in tables if table.name == "provenance"]
    readdressed = np.zeros(len(circuit.keys), bool)
    readdressed[match(now.name, np.concatenate(names))[0] if names else []] = True
    for table, mine, theirs in Snapshot(tables).find("provenance", circuit.keys):
        readdressed[mine] = False
        _check_units(plan, mine, table.columns["unit"][theirs])
        foreign[mine] = now.origin[mine] != table.columns["origin"][theirs]
        stricter[mine] = now.limits[mine] != table.columns["limits"][theirs]
    if not (foreign.any() or stricter.any()):
        return list(tables), circuit.keys[foreign]

    tainted = foreign | readdressed
    tables = [_judge_again(table, circuit, np.flatnonzero(stricter), tainted) for table in tables]
    dropped = circuit.keys[foreign | _computed_from(tainted, circuit)]
    dropped = np.concatenate([dropped, dropped + np.uint64(1)])  # a ring keeps a signal's means under the next key
    tables = [table._replace(keys=np.where(np.isin(table.keys, dropped), np.uint64(0), table.keys)) for table in tables]
    return tables, circuit.keys[foreign]


def check_successor(before: Plan, plan: Plan) -> None:
    """Raises the UserError that a reload from the one plan to the other would."""
    revise([Table("provenance", 0, before.circuit.keys, before.circuit.provenance._asdict())], plan)


def _check_units(plan: Plan, channels: Indexes, before: NDArray[np.bytes_]) -> None:
    now = plan.circuit.provenance.unit[channels]
    for place in np.flatnonzero(now != before):
        old, new = before[place].decode(), now[place].decode()
        if contradicts(old, new):
            asset, name, _ = next(islice(plan.channels(), channels[place], None))
            raise UserError(
                f'{asset}.{name} has no unit; it was taken to be in "{old}", and now a monitor would take it in '
                f'"{new}". Say which it is in, such as unit = "{old}"'
            )


def _judge_again(table: Table, circuit: Circuit, channels: Indexes, tainted: Mask) -> Table:
    """Hold the table's values of these channels to their present limits. Marks in `tainted` those that fail."""
    theirs, mine = match(table.keys, circuit.keys[channels])
    channel = np.full(len(table.keys), -1)
    channel[theirs] = channels[mine]
    columns = dict(table.columns)
    if table.name.startswith("ring/") and len(theirs):
        values, reasons = columns["values"].copy(), columns["reasons"].copy()  # [signals, steps]
        for rows in (theirs[some] for some in pieces(len(theirs), values.shape[1])):
            scale, offset = (columns[name][rows, None] for name in ("scale", "offset"))
            failed = _fails(values[rows], circuit.rules, channel[rows], scale, offset)
            if failed.any():
                tainted[channel[rows[failed.any(axis=1)]]] = True
                reasons[rows] = np.where(failed & (reasons[rows] < FIRST_BAD), Reason.BAD_INPUT, reasons[rows])
                values[rows] = held(values[rows].T, failed.T, np.full(len(rows), np.nan)).T
        columns |= {"values": values, "reasons": reasons}
    elif table.name == "intake" or table.name.startswith("held/"):
        _refuse(columns, "", channel, circuit.rules, tainted)
        if "pending.channel" in columns:
            _refuse(columns, "pending.", channel[columns["pending.channel"]], circuit.rules, tainted)
    return table._replace(columns=columns)


def _refuse(columns: dict[str, NDArray[Any]], prefix: str, channel: Indexes, rules: Rules, tainted: Mask) -> None:
    """Make single values bad where they fail. A channel of -1 is not looked at."""
    verdicts = columns[f"{prefix}verdict"]
    failed = _fails(columns[f"{prefix}value"][:, None], rules, channel)[:, 0] & (channel >= 0) & (verdicts < BAD)
    tainted[channel[failed]] = True
    columns[f"{prefix}verdict"] = np.where(failed, verdict(Reason.BAD_INPUT), verdicts)
    columns[f"{prefix}lapse"] = np.where(failed, verdict(Reason.BAD_INPUT), columns[f"{prefix}lapse"])


def _fails(values: NDArray[Any], rules: Rules, channel: Indexes, scale: Any = 1.0, offset: Any = 0.0) -> Mask:
    """Of `values: [channels, steps]`, which may be rounded, and in another unit than the rules."""
    with np.errstate(over="ignore"):
        low, high = ((end[channel, None] * scale + offset).astype(values.dtype) for end in (rules.low, rules.high))
    sentinels = rules.sentinels[channel] * scale + offset
    failed: Mask = (values < low) | (values > high) | is_sentinel(values, sentinels[:, None])
    return failed


def _computed_from(tainted: Mask, circuit: Circuit) -> Mask:
    """The channels that hold other monitors' results of the tainted ones, however long the chain."""
    found = np.zeros_like(tainted)
    count = -1
    while count < (count := int(found.sum())):
        for wiring in circuit.wirings:
            for output in wiring.outputs:
                found[output.channels] |= (tainted | found)[wiring.inputs[output.assets]].any(axis=1)
    return found
