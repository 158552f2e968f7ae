"""Lab results on disk: every report that changed something, in one SQLite file that the daemon and `lab add` share."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from plantwatch.config.bindings import Binding
from plantwatch.engine.log import LabResult
from plantwatch.state.lab_edits import Key, Said, deleted
from plantwatch.values.errors import UserError, at
from plantwatch.values.files import make_private_folder
from plantwatch.values.units import conversion, convertible

VERSION = 1
# When a report replaces the one before it. One that states its reported time does so if that is later, and one that the
# broker says it may have sent before does so only with a value that is new for the sample.
Rule = Literal["always", "if_later", "if_new"]

SCHEMA = (
    """CREATE TABLE report (id INTEGER PRIMARY KEY, origin TEXT NOT NULL, asset TEXT NOT NULL, signal TEXT NOT NULL,
        sample_time INTEGER NOT NULL, reported_time INTEGER NOT NULL, value REAL, unit TEXT)""",
    "CREATE INDEX by_sample ON report (asset, signal, sample_time)",
    # What each watched file said when it was last read, so that only its changes count.
    "CREATE TABLE seen (file TEXT NOT NULL, asset TEXT, signal TEXT, sample_time INTEGER, value REAL)",
    f"PRAGMA user_version = {VERSION}",
)


class Report(NamedTuple):
    id: int  # rises with every report
    origin: str  # mqtt, file or command
    result: LabResult


class _Correction(NamedTuple):
    """The last report of a sample that did not come from a file."""

    origin: str
    value: float | None
    overruled: set[float | None]  # the values before it, which no file brings back
    stands: bool  # no file has said anything since


class LabStore:
    """Each call is one transaction, on disk when it returns, and may be made from any thread or process."""

    def __init__(self, state_dir: Path, bindings: Iterable[Binding]) -> None:
        """Only these signals are seen, each in the unit that it has now."""
        self.path = state_dir / "lab.sqlite"
        self._units = {(each.asset, each.name): each.signal.unit for each in bindings}

    def add(self, results: Iterable[tuple[LabResult, Rule]], origin: str) -> int:
        """Returns how many changed something."""
        with self._transaction(write=True) as db:
            return sum(self._add(db, result, rule, origin) for result, rule in results)

    def follow_file(self, file: str, said: Said, now: int) -> int:
        """Store what a watched file says of the store's signals differently from last time.

        A signal has one file, so what was said before counts under whatever name the file had then.
        """
        with self._transaction(write=True) as db:
            rows = db.execute("SELECT asset, signal, sample_time, value, rowid FROM seen ORDER BY rowid").fetchall()
            rows = [row for row in rows if row[:2] in self._units]
            before: dict[Key, float | None] = {row[:3]: row[3] for row in rows}
            changed = {each: value for each, value in said.items() if each not in before or value != before[each]}
            outdated = [row[4:] for row in rows if row[:3] in changed or row[:3] not in said]
            db.executemany("DELETE FROM seen WHERE rowid = ?", outdated)
            db.executemany("INSERT INTO seen VALUES (?, ?, ?, ?, ?)", [(file, *each, said[each]) for each in changed])

            count = 0
            for each in deleted(before, said):
                if (correction := _correction(db, each)) is None or not correction.stands:
                    count += self._add(db, LabResult(*each, now, None), "always", "file")
            for each, value in changed.items():
                if value is None and each not in before:  # a sample that is still at the lab
                    continue
                if (correction := _correction(db, each)) and value in correction.overruled:
                    count += self._add(db, LabResult(*each, now, correction.value), "always", correction.origin)
                else:
                    count += self._add(db, LabResult(*each, now, value), "always", "file")
            return count

    def put_back(self, known: Sequence[Report]) -> int:
        """Add those reports that it lacks, as after a restore, but for samples of which it has later news."""
        present = self.reports()
        stored = {each[1:] for each in present}
        seen = {each[1:] for each in known}
        times = {_sample(each.result): each.result.reported_time for each in present if each[1:] not in seen}
        lacking = [each for each in known if each[1:] not in stored]
        own_times = {_sample(each.result): each.result.reported_time for each in lacking}
        newer = {each for each, time in own_times.items() if times.get(each, 0) > time}
        with self._transaction(write=True) as db:
            return sum(
                self._add(db, result, "always", origin) for _, origin, result in lacking if _sample(result) not in newer
            )

    def reports(self, after: int = 0) -> list[Report]:
        """Oldest first, corrections and withdrawals included."""
        if not self.path.exists():
            return []
        with self._transaction(write=False) as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                return []
            rows = db.execute("SELECT * FROM report WHERE id > ? ORDER BY id", [after])
            reports = []
            for number, origin, asset, signal, sampled, reported, value, unit in rows:
                if (asset, signal) in self._units and convertible(unit, self._units[asset, signal]):
                    scale, offset = conversion(unit, self._units[asset, signal])
                    value = None if value is None else value * scale + offset
                    reports.append(Report(number, origin, LabResult(asset, signal, sampled, reported, value)))
            return reports

    def _add(self, db: sqlite3.Connection, result: LabResult, rule: Rule, origin: str) -> bool:
        sample = _sample(result)
        unit = self._units[result.asset, result.signal]
        query = "SELECT value, reported_time FROM report WHERE (asset, signal, sample_time) = (?, ?, ?) ORDER BY id"
        earlier = db.execute(query, sample).fetchall()
        value, reported = earlier[-1] if earlier else (None, 0)
        if (
            result.value == value
            or (rule == "if_later" and result.reported_time < reported)
            or (rule == "if_new" and any(result.value == each for each, _ in earlier))
        ):
            return False
        row = origin, *sample, result.reported_time, result.value, unit
        db.execute("INSERT INTO report VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
        return True

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        with at(self.path):
            make_private_folder(self.path.parent)
            try:
                with closing(sqlite3.connect(self.path, timeout=10, isolation_level=None)) as db:
                    db.execute("PRAGMA synchronous = EXTRA")
                    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    (version,) = db.execute("PRAGMA user_version").fetchone()
                    if version > VERSION:
                        raise UserError("was written by a newer plantwatch; upgrade it")
                    for statement in SCHEMA if write and not version else ():
                        db.execute(statement)
                    yield db
                    db.commit()
            except sqlite3.OperationalError as error:
                raise UserError(f"{error}; check the disk, and that this user may write there") from None
            except sqlite3.DatabaseError as error:
                raise UserError(f"is damaged ({error}); restore it, or move it away to start without results") from None


def _sample(result: LabResult) -> Key:
    return result.asset, result.signal, result.sample_time


def _correction(db: sqlite3.Connection, sample: Key) -> _Correction | None:
    query = "SELECT origin, value FROM report WHERE (asset, signal, sample_time) = (?, ?, ?) ORDER BY id"
    reports = db.execute(query, sample).fetchall()
    for place, (origin, value) in reversed(list(enumerate(reports))):
        if origin != "file":
            return _Correction(origin, value, {each for _, each in reports[:place]}, place == len(reports) - 1)
    return None


def latest(reports: Iterable[Report]) -> list[Report]:
    """The last report of each sample, by sample time."""
    last = {(each.result.sample_time, each.result.asset, each.result.signal): each for each in reports}
    return [last[each] for each in sorted(last)]
