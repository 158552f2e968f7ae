"""A few odd cells do not change what a column means, and a few bad lines do not refuse a file."""

import numpy as np
import pandas as pd
import pytest

from plantwatch.values.errors import UserError

TIMES = pd.date_range("2026-03-14", periods=400, freq="min")
LINES = [b"time,flow,temp", *(f"{time},{100 + row}.5,20.25".encode() for row, time in enumerate(TIMES))]
DAMAGE = {
    "stray bytes": lambda line: line[:22] + b"\xff\xfe\x81" + line[22:],
    "noise": lambda line: bytes(range(130, 256, 3)) + b"\x01\r,;",
    "NULs before": lambda line: b"\0" * 512 + line,
    "NULs within": lambda line: line[:22] + b"\0\0" + line[24:],
    "a quote first": lambda line: b'"' + line,
    "a quote within": lambda line: line.replace(b",", b',"', 1),
    "a quote last": lambda line: line.replace(b",20", b',"20'),
    "two lines in one": lambda line: line[:23] + line,
    "cut short": lambda line: line[:22],
    "start lost": lambda line: line[2:],
    "a letter after the time": lambda line: line.replace(b",", b"x,", 1),
}


def column(cells):
    return "time,a\n" + "".join(f'{time},"{cell}"\n' for time, cell in zip(TIMES, cells, strict=False))


@pytest.mark.parametrize("lines", [[2], [3], [200], [401], [150, 152, 390]])
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_line_is_left_out_and_named(read, kind, lines):
    history = read(b"".join((DAMAGE[kind](text) if n in lines else text) + b"\r\n" for n, text in enumerate(LINES, 1)))
    rows = np.delete(np.arange(400), np.array(lines) - 2)
    assert list(history.tags) == ["flow", "temp"]
    assert history.tags["flow"].value.tolist() == (rows + 100.5).tolist()
    assert history.tags["temp"].time.tolist() == TIMES[rows].as_unit("ns").asi8.tolist()
    said = " ".join(history.notices)
    assert all(f"line {line}" in said for line in lines)
    assert "encoding" not in said


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_damage_does_not_change_the_encoding(read, encoding):
    lines = [line.decode() for line in LINES]
    lines[0], lines[9] = "time,flow,Kühler °C", "\0\0\x02" + lines[9]
    assert len(read("\n".join(lines).encode(encoding)).tags["Kühler °C"].time) == 399


def test_too_many_damaged_lines_are_refused_with_the_cause(read):
    with pytest.raises(UserError, match=r"40 of 400 lines are damaged.*line 11 holds bytes that are not text"):
        read(b"\n".join(line + b"\0" * (n % 10 == 0 < n) for n, line in enumerate(LINES)))


def test_cells_may_hold_line_breaks(read):
    rows = '2026-03-14 10:00,1,"seal at 10:30\nand 11:30"\n2026-03-14 10:01,Bad,6" line\n'
    history = read('time,"flow\n[t/h]","shift\nnote"\n' + rows)
    assert history.tag("flow").unit == "t/h"
    assert history.tags["shift note"].labels == ('6" line', "seal at 10:30 and 11:30")
    assert "line 6" in " ".join(history.notices)


def test_cells_in_several_units_are_converted(read):
    history = read(column(["0", "900 W", "950 W", "1.05 kW", "Bad Input"]))
    assert (history.tags["a"].unit, history.tags["a"].value[:4].tolist()) == ("W", pytest.approx([0, 900, 950, 1050]))
    assert any('"kW" converted to "W"' in notice for notice in history.notices)
    long = "tag,time,value,unit\n" + "".join(
        f"a,{t},{c}\n" for t, c in zip(TIMES, ["1,bar", "2,bar", "300,kPa"], strict=False)
    )
    assert read(long).tags["a"].value == pytest.approx([1, 2, 3])


def test_codes_like_units_stay_labels(read):
    assert read(column(["1A", "1B", "2A", "2B"])).tags["a"].labels == ("1A", "1B", "2A", "2B")


def test_one_odd_cell_changes_no_column(read):
    assert read(column(["1.234"] * 99 + ["1,5"])).tags["a"].value[[0, -1]].tolist() == [1.234, 1.5]
    assert "trip" in read(column(["run", "trip"] * 50 + ["0.5"])).tags["a"].labels
    tag = read(column([f"{n} bar" for n in range(50)] + ["7 °C"])).tags["a"]
    assert (tag.unit, tag.value[49], tag.status[50]) == ("bar", 49, 2)


def qualities(read, codes, heading="Quality"):
    rows = "".join(f"a,{time},1,{code}\n" for time, code in zip(TIMES, codes, strict=False))
    return read(f"tag,time,value,{heading}\n{rows}").tags["a"].status.tolist()


@pytest.mark.parametrize("code", [0, 1, 8, 24, 64, 128, 216, 500, 0x80000000, 0x40000000, "Comm Fail"])
def test_a_code_means_the_same_in_every_file_or_the_reader_asks(read, code):
    meanings = set()
    for others in [], [192], [192, 0], ["Good"]:
        try:
            meanings.add(qualities(read, [code, code, *others])[0])
        except UserError as error:
            meanings.add("--good-quality" in str(error) and "asks")
    assert len(meanings - {"asks"}) <= 1
    assert code != 128 or meanings == {"asks"}


def test_a_garbled_quality_is_one_bad_sample(read):
    assert qualities(read, [192] * 99 + ["19?"]) == [0] * 99 + [2]


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\r\n"), ("utf-16", "\n"), ("gb18030", "\r"), ("utf-8", "\r\r\n")]
)
def test_a_file_of_many_blocks(read, monkeypatch, encoding, end):
    for module in "files", "lines", "delimited":
        monkeypatch.setattr(f"plantwatch_export.history.{module}.BLOCK_BYTES", 1002)
    lines = [f"{line.decode()},运行状态" for line in LINES]
    lines[300] = '"' + lines[300]
    history = read(end.join(lines).encode(encoding), encoding=encoding)
    assert history.tags["flow"].value.tolist() == np.delete(np.arange(400) + 100.5, 299).tolist()
    assert history.tags["运行状态"].labels == ("运行状态",)
    assert "line 301" in history.notices[0]


def test_nuls_that_pad_a_text_are_no_damage(read):
    assert read(column(["run\0\0", "idle\0"])).tags["a"].labels == ("idle", "run")
