"""Fit every candidate: in this process, in several, or on a Dask cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import joblib
import torch

from plantwatch.values.errors import UserError
from plantwatch_export.fitting.contest import Entry
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.learners.base import Learner
from plantwatch_export.training.candidates import Candidate, fit_candidate
from plantwatch_export.training.loop import Progress


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Where the fitting runs."""

    device: str = "cpu"
    jobs: int | None = None  # processes; None: one per core for a grid search, else just this one
    dask: str | None = None  # a scheduler's address

    def __post_init__(self) -> None:
        kind, _, number = self.device.partition(":")
        if self.device != "cpu" and not (kind == "cuda" and (number or "0").isdigit()):
            raise UserError(f'unknown device "{self.device}"; write cpu, cuda or cuda:N')
        if kind == "cuda" and not self.dask and int(number or 0) >= torch.cuda.device_count():
            raise UserError(f'torch finds no device "{self.device}" on this machine; leave --device out')
        if self.jobs is not None and self.jobs < 1:
            raise UserError("--jobs must be at least 1")


def fit_all(
    learner: Learner[Any],
    candidates: Sequence[Candidate],
    pairs: Mapping[int, Sequence[tuple[Examples, Examples]]],
    compute: Compute,
    progress: Progress,
) -> list[Entry]:
    """An entry for each candidate, in their order. `pairs` has the examples of each window length."""
    jobs = compute.jobs or (joblib.cpu_count() if learner.recipe.search else 1)
    entries: list[Entry] = []

    def report(name: str, share: float, note: str) -> None:
        progress((len(entries) + share) / len(candidates), f"{name}: {note}")

    if min(jobs, len(candidates)) == 1 and not compute.dask:
        for each in candidates:
            report(each.network, 0, "fitting")
            entries.append(
                fit_candidate(learner, each, pairs[each.window], compute.device, partial(report, each.network))
            )
        return entries
    calls = (joblib.delayed(fit_candidate)(learner, each, pairs[each.window], compute.device) for each in candidates)
    with _workers(compute.dask, min(jobs, len(candidates))):
        report("search", 0, f"{len(candidates)} candidates")
        for entry in joblib.Parallel(batch_size=1, return_as="generator")(calls):
            entries.append(entry)
            report("search", 0, f"{len(entries)} of {len(candidates)} fitted")
    return entries


@contextmanager
def _workers(address: str | None, jobs: int) -> Iterator[None]:
    if address is None:
        with joblib.parallel_config("loky", n_jobs=jobs):
            yield
        return
    from distributed import Client

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise UserError(f'--dask: no scheduler answers at "{address}"; check the address ({error})') from None
    with client:
        if not client.nthreads():
            raise UserError(f"--dask: the scheduler has no workers; start one with `dask worker {address}`")
        with joblib.parallel_config("dask", n_jobs=-1):
            yield
