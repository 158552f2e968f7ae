"""A daemon's recording, read as history: which assets, signals and times, and under which names."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.times import DAY, NEVER, Duration
from plantwatch_export.history.moments import parse_moment
from plantwatch_export.history.names import Names
from plantwatch_export.history.recorded.contents import Contents, Key
from plantwatch_export.history.recorded.signals import Reading
from plantwatch_export.history.types import Need, ReadOptions, Tag
from plantwatch_export.terminal import counted, listed, note

FEW_BYTES = 50_000_000  # of samples, which are shown as they came unless the rows reach further back
EARLIEST = 30 * 365 * DAY

Place = tuple[str, str]  # a run and a heading


def read_recording(
    state_dir: Path, by_asset: bool, options: ReadOptions, need: Need | None, notices: list[str]
) -> list[tuple[str, str, Tag]]:
    """Each tag with its run and heading. Unless each asset is a run, there is one, with tags `asset.signal`."""
    contents = Contents(state_dir)
    check_assets(options.asset, contents.signals)
    signals = {asset: contents.signals[asset] for asset in options.asset or contents.signals}
    whole_names = {f"{asset}.{name}": (asset, name) for asset, own in signals.items() for name in own}
    headings = need.headings("").values() if need else []
    named = {whole_names[each][0] for each in headings if each in whole_names}  # assets that a column names
    by_asset = by_asset and len(named) < 2
    if need and (by_asset or (need.required and not named)):
        places = _needed(contents, signals, need, notices)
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
        within = " in the chosen time" if options.since or options.before else ""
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


def _period_to_show(contents: Contents) -> int:
    """No rows will do while the samples are few, and tell all that the rows do."""
    many = sum(each.size for each in contents.samples) > FEW_BYTES
    return NEVER if many or contents.rows_reach_further else 0


def _needed(contents: Contents, assets: Iterable[str], need: Need, notices: list[str]) -> dict[Place, Key]:
    """Each asset that has all the required signals is a run."""
    labs = contents.labs
    places: dict[Place, Key] = {}
    lacking: dict[str, tuple[list[str], int]] = {}  # what is missing, and of how many
    for asset in assets:
        signals = contents.signals[asset]
        headings = need.headings(asset)
        wired = _wiring(contents.monitors[asset], headings, notices) if need.required else {}
        # An estimate must never pass for the lab's result of the same name.
        wired = {name: each for name, each in wired.items() if (asset, name) not in labs or (asset, each) in labs}
        found = {name: name for name in signals if need.others} | dict(_find(asset, signals, headings, wired))
        required = need.required(found) if need.required else ()
        if missing := [name for name in required if name not in found]:
            lacking[asset] = missing, len(required)
            continue
        renamed = {found[name] for name in headings if name in found}
        wanted = {name: signal for name, signal in found.items() if name in headings or signal not in renamed}
        places |= {(asset, headings.get(name, name)): (asset, signal) for name, signal in wanted.items()}
    if not places and not lacking:
        raise UserError(f"the recording has none of the config's signals; its assets are {listed(list(assets))}")
    if not places:
        asset = min(lacking, key=lambda each: len(lacking[each][0]))
        name = lacking[asset][0][0]
        raise UserError(
            f'no asset of the recording has every input: {asset} lacks "{name}". If it has another name there, '
            f"give that as signals.{name}.column; {suggest(name, contents.signals[asset])}"
        )
    if nearly := [asset for asset, (missing, count) in lacking.items() if len(missing) < count / 2]:
        notices.append(f"left out {counted(len(nearly), 'asset')} without some of the inputs: {listed(nearly)}")
    return places


def _wiring(monitors: Mapping[str, Mapping[str, str]], names: Collection[str], notices: list[str]) -> Mapping[str, str]:
    """Each input's signal in the monitor that is most like the model. Another may mean something else by a name."""
    likeness = {name: len(own.keys() & names) / len(own.keys() | names) for name, own in monitors.items()}
    alike = [name for name, each in likeness.items() if each == max(likeness.values()) >= 0.5]
    if not alike:
        return {}
    chosen = max(alike, key=lambda name: sum(key == signal for key, signal in monitors[name].items()))
    if any(monitors[name] != monitors[chosen] for name in alike):
        note(notices, f'the inputs are those of the monitor "{chosen}"; for other signals, give each its `column`')
    return monitors[chosen]


def _find(
    asset: str, signals: Collection[str], headings: Mapping[str, str], wired: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Each name with its signal."""
    near = Names(signals)
    for name, heading in headings.items():
        column = heading.removeprefix(f"{asset}.")
        if column != name and column in signals:
            yield name, column
        elif signal := wired.get(name) or near.match(name) or near.match(column):
            yield name, signal
