"""The Python API."""

import numpy as np
import pytest

from plantwatch_export import read_frame, read_history

LINES = ["a,00,1,Good", "b,01,5,Good", "a,02,Bad Input,Good", "a,03,3,Uncertain", "a,04,4,Bad", "a,05,5,Good"]


@pytest.mark.parametrize("rows", [slice(None), slice(1, 2)], ids=["whole", "where a has no sample"])
def test_a_frame_keeps_the_quality_of_the_files_samples(tmp_path, rows):
    lines = [line.replace(",", ",2027-01-01T00:00:", 1) for line in LINES]
    (path := tmp_path / "long.csv").write_text("\n".join(["tag,time,value,quality", *lines]))
    frame = read_frame(path, timezone="UTC")
    assert list(frame) == ["time", "a", "a Quality", "b"]
    again, direct = read_history(frame[rows]).tags, read_history(path).tags
    for name in ["b"] if rows.start else ["a", "b"]:
        for column in "time", "value", "status":
            np.testing.assert_equal(getattr(again[name], column), getattr(direct[name], column))
