"""Choose the history that the models are judged on, and say where that flatters one."""

from collections.abc import Iterator, Sequence

import numpy as np

from plantwatch.engine.arrays import Flags
from plantwatch.values.errors import UserError
from plantwatch_export.compare.tracks import SEEN, Pair, Track
from plantwatch_export.report import percent
from plantwatch_export.terminal import counted, listed

FEWEST_TICKS = 20  # with a result, that the new model was not trained on
LEAST_SHARE = 0.25  # of those, that the old one must not have been trained on, to be judged on that part alone


def pair_tracks(old: Sequence[Track], new: Sequence[Track], *, by_monitor: bool) -> list[Pair]:
    """What neither model was trained on is judged, if there is enough; else what the new one was not; else all.

    A bare model's monitor is named after its file, so there the asset alone pairs two tracks.
    """
    width = 2 if by_monitor else 1
    others = {each.identity[:width]: each for each in new}
    if lacking := [each.identity.asset for each in old if each.identity[:width] not in others]:
        raise UserError(f"the history does not have the new model's inputs for {listed(lacking)}")
    new = [others[each.identity[:width]] for each in old]
    if new[0].period < old[0].period:
        old = list(map(Track.on, old, new))
    else:
        new = list(map(Track.on, new, old))

    def count(masks: Sequence[Flags]) -> int:
        return sum(int((flags & track.answered).sum()) for flags, track in zip(masks, old, strict=True))

    judged = [~track.arrays[SEEN] for track in new]
    by_neither = [flags & ~track.arrays[SEEN] for flags, track in zip(judged, old, strict=True)]
    if count(by_neither) >= max(FEWEST_TICKS, LEAST_SHARE * count(judged)):
        judged = by_neither
    elif count(judged) < FEWEST_TICKS:
        judged = [np.ones_like(flags) for flags in judged]
    return list(map(Pair, old, new, judged))


def is_flattered(tracks: Sequence[Track], pairs: Sequence[Pair]) -> bool:
    """Whether a model is judged on what it was trained on. `tracks` are its side of the pairs."""
    return any((track.arrays[SEEN] & pair.judged).any() for track, pair in zip(tracks, pairs, strict=True))


def lack_of_evidence(pairs: Sequence[Pair]) -> Iterator[str]:
    """Why the history cannot vouch for the new model. It completes the words "the new model ..."."""
    results = sum(int((pair.judged & pair.old.answered).sum()) for pair in pairs)
    if is_flattered([pair.new for pair in pairs], pairs):
        yield (
            "was trained on this history, which therefore cannot show how it will do; "
            "give newer history, or train it with --hold-back"
        )
    elif results < FEWEST_TICKS:
        yield f"cannot be judged on {counted(results, 'result')}; give history for {FEWEST_TICKS} or more"


def on_training(side: str, share: float | None, *, flattered: bool, same_dates: bool) -> Iterator[str]:
    """`share` is of this history, or None if the bundle does not tell."""
    if share is None:
        yield f"the {side} model does not say what it was trained on; if on this history, its figures are too good"
    if same_dates:
        yield f"the {side} model was trained on these dates, but with other values, so this is taken for another run"
    if share:
        outcome = "so its figures are too good" if flattered else "which counts only for missed events"
        yield f"the {side} model was trained on {percent(share)} of this history, {outcome}"
