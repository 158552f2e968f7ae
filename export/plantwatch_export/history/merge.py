"""One tag from its pieces in several files or sheets."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.units import conversion, convertible
from plantwatch_export.history.types import Tag


def blank_tag(pieces: list[Tag]) -> Tag:
    """A tag without samples, with the unit and all the labels of its pieces."""
    units = list(dict.fromkeys(piece.unit for piece in pieces if piece.unit))
    for unit in units:
        if not convertible(unit, units[0]):
            raise UserError(f"is in {units[0]} in one file and {unit} in another; export it in one unit")
    labels = sorted({label for each in {piece.labels for piece in pieces} for label in each})
    if labels and any(not piece.labels and np.isfinite(piece.value).any() for piece in pieces):
        labels = []  # a file in which a tag has only status words does not make it text
    return replace(pieces[0][:0], unit=next(iter(units), None), labels=tuple(labels))


def merge(pieces: list[Tag], blank: Tag) -> Tag:
    """One tag from several files. Where they overlap, a sample that is in both counts once."""
    if len(pieces) == 1 and (pieces[0].unit, pieces[0].labels) == (blank.unit, blank.labels):
        return pieces[0]
    values = []
    for piece in pieces:
        value = piece.value
        if (factors := conversion(piece.unit, blank.unit)) != (1, 0):
            value = value * factors[0] + factors[1]
        if piece.labels and piece.labels != blank.labels:
            codes = [blank.labels.index(label) if blank.labels else np.nan for label in piece.labels]
            value = np.array([*codes, np.nan])[np.nan_to_num(value, nan=-1).astype(np.intp)]
        values.append(value)
    if len(pieces) == 1 and (values[0] is pieces[0].value or pieces[0].judged):
        return replace(pieces[0], value=values[0], unit=blank.unit, labels=blank.labels)
    if len(pieces) == 1 and pieces[0].reports:  # whose unit they keep
        return pieces[0]
    if not pieces:
        return blank
    time = np.concatenate([piece.time for piece in pieces])
    value = np.concatenate(values)
    status = np.where(np.isnan(value), Status.BAD, np.concatenate([piece.status for piece in pieces])).astype(np.uint8)
    order = np.argsort(time, kind="stable")
    tag = Tag(time, value, status, blank.unit, blank.labels)[order]
    file = np.repeat(np.arange(len(pieces)), [len(piece.time) for piece in pieces])[order]
    overlap = np.flatnonzero((np.diff(tag.time) == 0) & (np.diff(file) != 0))
    copies = overlap[np.isclose(tag.value[overlap], tag.value[overlap + 1], rtol=1e-3, atol=0, equal_nan=True)]
    # Daily files may each end with the next one's first time, so one clash for each file is no sign.
    clashes = len(overlap) > max(2 * len(copies) + 2, min(len(pieces), len(time) // 10))
    if clashes or _take_turns(tag, file):
        raise UserError(
            "two files or sheets give it different values at the same times; if they are of different machines, "
            "read them one at a time (--sheet), or as a recipe's runs"
        )
    return tag[np.delete(np.arange(len(time)), copies)] if len(copies) else tag


def _take_turns(tag: Tag, file: NDArray[np.int64]) -> bool:
    """Whether the samples jump to and fro between the files, as those of two machines with their own clocks do."""
    turns = np.flatnonzero((file[2:] == file[:-2]) & (file[2:] != file[1:-1]) & (np.diff(tag.time[1:]) > 0))
    jump, own = (np.abs(tag.value[turns + 2] - tag.value[turns + back]) for back in (1, 0))
    return len(turns) >= 10 and bool((jump > 2 * own).mean() > 0.8)
