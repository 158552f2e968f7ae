"""What edits of a watched lab file do to the store, and what a restore of the store does to the engine."""

import shutil

import pytest

from plantwatch.config.bindings import Binding
from plantwatch.connectors.lab.follower import Follower
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Signal
from plantwatch.state.lab import LabStore, latest

SIGNALS = {(asset, signal) for asset in "xy" for signal in "ab"}


@pytest.fixture
def store(tmp_path):
    return LabStore(tmp_path / "state", [Binding(*each, Signal()) for each in SIGNALS])


def rows(text):
    """`xa3=12` is asset x, signal a, sample time 3."""
    return {(each[0], each[1], int(each[2])): float(each[4:]) for each in text.split()}


def save(store, text, name="lab.csv"):
    store.follow_file(name, rows(text), 100)


def enter(store, text, reported=100):
    store.add([(LabResult(*key, reported, value), "always") for key, value in rows(text).items()], "command")


def standing(store):
    results = (each.result for each in latest(store.reports()))
    return {(each.asset, each.signal, each.sample_time): each.value for each in results if each.value is not None}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("xa1=1 xa2=2 xa3=3", "xa1=1 xa3=3", "xa1=1 xa3=3"),
        ("xa1=1 xb2=2", "xa1=1", "xa1=1"),
        ("xa1=1 xb1=2", "xa1=1", "xa1=1"),
        ("xa1=1 xb2=2", "xa1=1 yb2=2", "xa1=1 yb2=2"),
        ("xa1=1", "ya1=1", "ya1=1"),
        ("xa1=1 xa2=2", "xb1=1 xb2=2", "xb1=1 xb2=2"),
        ("xa5=1", "xa3=1", "xa3=1"),
        ("xa1=1 xb2=2", "xa1=1 xb3=3", "xa1=1 xb2=2 xb3=3"),
        ("xa1=1 xb2=2", "xa1=1 xb3=2", "xa1=1 xb2=2 xb3=2"),
        ("xa1=1 xb1=2 xa2=3", "xb1=2 xa2=3 xb3=4", "xa1=1 xb1=2 xa2=3 xb3=4"),
        ("xa1=1 xa2=2", "", "xa1=1 xa2=2"),
        ("xa5=1 xa6=2", "xa1=3 xa2=4", "xa1=3 xa2=4 xa5=1 xa6=2"),
        ("xa1=1 xb2=2 xb3=3", "xa1=1", "xa1=1 xb2=2 xb3=3"),
    ],
    ids=[
        "a row is deleted",
        "a signal's only row is",
        "a cell is cleared",
        "to another asset",
        "the only row too",
        "to another signal",
        "an earlier time",
        "the latest of each test",
        "and the same value again",
        "it rolls on",
        "it starts afresh",
        "last month's file",
        "a column is gone",
    ],
)
def test_what_leaves_a_file_is_withdrawn_only_if_it_was_taken_out(store, before, after, expected):
    save(store, before)
    save(store, after, "/the/same/lab.csv")
    assert standing(store) == rows(expected)


@pytest.mark.parametrize("meanwhile", ["xa1=1 xa2=12", "xa1=1", "", "xa1=1 xa2=1"])
def test_a_correction_outlasts_another_path_and_a_file_that_was_caught_half_written(store, meanwhile):
    save(store, "xa1=1 xa2=12")
    enter(store, "xa2=1.2")
    save(store, meanwhile, "/plant/lab.csv")
    assert ("x", "a", 2) in standing(store)
    save(store, "xa1=1 xa2=12", "/plant/lab.csv")
    assert standing(store) == rows("xa1=1 xa2=1.2")
    save(store, "xa1=1 xa2=1.25")
    assert standing(store) == rows("xa1=1 xa2=1.25")


@pytest.mark.parametrize("added", ["xa4=4", "xa4=4 xa5=5 xa6=6 xa7=7", "xa3=3.5"])
@pytest.mark.parametrize("restored", [True, False], ids=["restored", "deleted"])
def test_a_store_that_is_replaced_loses_nothing_and_new_results_count(store, tmp_path, monkeypatch, added, restored):
    monkeypatch.setattr("plantwatch.connectors.lab.follower.COPY_SECONDS", 0)
    follower = Follower(store)
    enter(store, "xa1=1")
    shutil.copy(store.path, tmp_path / "backup")
    enter(store, "xa1=1.5 xa2=2 xa3=3")
    assert len(follower.news(100)) == 3
    shutil.rmtree(store.path.parent)
    if restored:
        store.path.parent.mkdir()
        shutil.copy(tmp_path / "backup", store.path)
    enter(store, added, reported=200)
    assert [each.value for each in follower.news(200)] == list(rows(added).values())
    assert standing(store) == rows(f"xa1=1.5 xa2=2 xa3=3 {added}")
    assert (follower.news(300), follower.replacements) == ([], 1)
