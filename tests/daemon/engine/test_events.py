"""Events from results. In a story a digit is a value, and a letter one of REASONS."""

import numpy as np
import pytest

from plantwatch.engine.alerts import Alerts
from plantwatch.engine.events.book import Book
from plantwatch.engine.events.finder import Finder
from plantwatch.values.times import SECOND
from tests.support.stories import batch_of, blocks


def found(lines, cut=1000, book=None, **settings):
    book = book or Book()
    batch, finder, events = batch_of(len(lines), **settings), Finder(book), {}
    finder.take_over([batch], 0)
    for results in blocks(batch, lines, cut, Alerts(batch)):
        finder.add(results)
        events |= {event.id: event for event in book.take_changes()}
    return sorted(events.values(), key=lambda event: (event.start, event.key.kind, event.id))


def spans(events, kind):
    return [(each.start // SECOND, each.end and each.end // SECOND) for each in events if each.kind == kind]


def test_an_accident_leaves_its_alert_its_labels_and_its_cause():
    events = found(["ww11999bb9911s1"], wait="1s")
    assert spans(events, "alert") == [(5, 11)]
    assert spans(events, "label") == [(4, 11), (11, None)]
    assert spans(events, "quality") == [(7, 9)]
    label, alert, spell, _ = events
    assert (label.before, label.value, label.signals) == ("low", "high", ("b", "a"))
    assert (alert.cause, alert.value, alert.limit, alert.signals) == ("now above 5 for 1s", 9, 5, ("b", "a"))
    assert (spell.reason, spell.signals) == ("stale", ("a",))


@pytest.mark.parametrize("seed", range(5))
def test_events_are_the_same_wherever_blocks_are_cut(seed):
    random = np.random.default_rng(seed)
    lines = ["".join(np.repeat(random.choice(list("1199bbws"), 40), 3)) for _ in range(25)]
    whole = found(lines, wait="1s")
    assert {(each.kind, each.asset is None) for each in whole} >= {("alert", False), ("quality", True)}
    assert found(lines, 1, wait="1s") == found(lines, 7, wait="1s") == whole


def test_flapping_makes_a_few_events_that_count_it():
    events = found(["19b" * 200 + "1" * 700 + "91"])
    assert spans(events, "alert") == [(1, 3), (4, 6), (7, 600), (1300, 1301)]
    assert [each.count for each in events if each.kind == "alert"] == [1, 1, 198, 1]
    assert len(events) == 4 + 8 + 3


def test_a_new_label_is_not_hidden_by_the_flapping_of_others():
    events = found(["19" * 50 + "0"])
    assert (events[-1].kind, events[-1].value, events[-1].count) == ("label", "off", 1)


def test_a_gateway_that_blinds_ten_thousand_monitors_is_one_event_and_hides_no_later_one():
    lines = ["11bbb" + "b" * (n % 2) + "1" * (80 - n % 2) for n in range(9_998)] + ["1" + "b" * 84, "1" * 80 + "bb111"]
    first, crowd, late = found(lines)
    assert (first.asset, first.end) == ("a9998", None)
    assert (crowd.asset, len(crowd.assets), crowd.end) == (None, 9_998, 6 * SECOND)
    assert (crowd.published()["asset_count"], len(crowd.published()["assets"])) == (9_998, 20)
    assert spans([late], "quality") == [(80, 82)]


def test_one_that_stays_blind_does_not_keep_the_crowds_event_going():
    events = found(["1bb11"] * 19 + ["1bbbb"])
    assert [(each.asset, each.end) for each in events] == [(None, 3 * SECOND), ("a19", None)]


def test_lasting_events_go_on_after_a_restart_unless_their_alert_is_gone():
    lasting = [each for each in found(["19", "1b"]) if each.end is None]
    assert len(lasting) == 3
    after = found(["9991", "bbb1"], book=Book(lasting))
    assert {each.id for each in after if each.end == 3 * SECOND} == {each.id for each in lasting}
    (ended,) = found(["99", "bb"], book=Book(lasting), above=9)
    assert (ended.kind, ended.end) == ("alert", ended.start)


def test_an_event_from_a_clock_that_was_ahead_hides_no_later_one():
    ahead = [each for each in found(["1" * 100 + "9", "1" * 101]) if each.end is None]
    assert spans(found(["999", "191"], book=Book(ahead)), "alert")[0] == (1, 2)
