"""A daemon's recording, read as history: which assets, signals and times, and under which names."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.times import DAY, NEVER, Duration
from plantwatch_export.history.moments import parse_moment
from plantwatch_export.history.names import Names
from plantwatch_export.history.recorded.contents import Contents, Key
from plantwatch_export.history.recorded.signals import Reading
from plantwatch_export.history.types import Need, ReadOptions, Tag
from plantwatch_export.terminal import counted, listed

FEW_BYTES = 50_000_000  # of samples, which are shown as they came unless the rows reach further back
EARLIEST = 30 * 365 * DAY

Place = tuple[str, str]  # a run and a heading


def read_recording(
    state_dir: Path, by_asset: bool, options: ReadOptions, need: Need | None, notices: list[str]
) -> list[tuple[str, str, Tag]]:
    """Each tag with its run and heading. Unless each asset is a run, there is one, with tags `asset.signal`."""
    contents = Contents(state_dir)
    signals = _chosen_assets(contents.signals, options.asset)
    whole_names = {f"{asset}.{name}": (asset, name) for asset, own in signals.items() for name in own}
    headings = need.headings("").values() if need else []
    named = {whole_names[each][0] for each in headings if each in whole_names}  # assets that a column names
    by_asset = by_asset and len(named) < 2
    if need and (by_asset or (need.required and not named)):
        places = _needed(signals, need, notices)
    elif by_asset or (len(options.asset or ()) == 1 and not named):
        places = {(asset * by_asset, name): (asset, name) for asset, own in signals.items() for name in own}
    else:
        wanted = headings if need and not need.others else whole_names
        places = {("", heading): whole_names[heading] for heading in wanted if heading in whole_names}

    shown = 0 if need else _period_to_show(contents)
    since, before = chosen_span(contents, options)
    # Outside these times, the daemon's clock had not been set yet, or was set back later.
    reading = Reading(contents, max(since, EARLIEST), min(before, contents.end + DAY), bool(need and need.with_stops))
    tags = reading.tags({key: need.period(*key) if need else shown for key in places.values()})
    notices += contents.notices
    if not any(len(tag.time) for tag in tags.values()):
        within = " in the chosen time" * bool(options.since or options.before)
        raise UserError("; ".join([f"the recording holds no samples{within}", *contents.notices[-1:]]))
    return [(*place, tags[key]) for place, key in places.items() if key in tags]


def chosen_span(contents: Contents, options: ReadOptions) -> tuple[int, int]:
    """From the first time until just before the second."""
    since, before = -NEVER, NEVER
    if options.before:
        with at("before"):
            before = parse_moment(options.before, options.timezone)
    if options.since:
        with at("since"):
            if options.since[-1] in "dhnms":
                since = min(contents.end, before) - abs(Duration.parse(options.since))
            else:
                since = parse_moment(options.since, options.timezone)
    return since, before


def check_assets(wanted: list[str] | None, known: Mapping[str, object]) -> None:
    for asset in wanted or ():
        if asset not in known:
            raise UserError(f'the recording has no asset "{asset}"; {suggest(asset, known)}')


def _chosen_assets(signals: dict[str, dict[str, set[str]]], wanted: list[str] | None) -> dict[str, dict[str, set[str]]]:
    check_assets(wanted, signals)
    return {asset: signals[asset] for asset in wanted or signals}


def _period_to_show(contents: Contents) -> int:
    """No rows will do while the samples are few, and tell all that the rows do."""
    many = sum(each.size for each in contents.samples) > FEW_BYTES
    return NEVER if many or contents.rows_reach_further else 0


def _needed(signals: Mapping[str, Mapping[str, set[str]]], need: Need, notices: list[str]) -> dict[Place, Key]:
    """Each asset that has all the required signals is a run."""
    places: dict[Place, Key] = {}
    lacking: dict[str, list[str]] = {}
    for asset, own in signals.items():
        headings = need.headings(asset)
        found = dict(_find(asset, own, headings))
        if missing := [name for name in need.required if name not in found]:
            lacking[asset] = missing
        elif headings:
            places |= {(asset, name): (asset, name) for name in own if need.others and name not in found.values()}
            places |= {(asset, headings[name]): (asset, signal) for name, signal in found.items()}
    if not places and not lacking:
        raise UserError(f"the recording has none of the config's assets, but {listed(list(signals))}")
    if not places:
        asset = min(lacking, key=lambda each: len(lacking[each]))
        name = lacking[asset][0]
        raise UserError(
            f'no asset of the recording has every input: {asset} lacks "{name}"; {suggest(name, signals[asset])}. '
            f"If it has another name there, give that as signals.{name}.column"
        )
    if nearly := [asset for asset, missing in lacking.items() if len(missing) < len(need.required) / 2]:
        notices.append(f"left out {counted(len(nearly), 'asset')} without some of the inputs: {listed(nearly)}")
    return places


def _find(asset: str, signals: Mapping[str, set[str]], headings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each name with its signal: that of its column, else the one that the config gave to an input of that name."""
    near = Names(signals)
    for name, heading in headings.items():
        column = heading.removeprefix(f"{asset}.")
        wired = [signal for signal, inputs in signals.items() if name in inputs]
        if column != name and column in signals:
            yield name, column
        elif len(wired) == 1:
            yield name, wired[0]
        elif signal := near.match(name) or near.match(column):
            yield name, signal
