import pytest
from distributed import LocalCluster

from plantwatch.values.errors import UserError
from plantwatch_export.training.pipeline import train
from tests.export.training.plain import plant, recipe

# y depends on b two ticks ago, so a window of 2 is too short.
GRID = recipe(network="dense", epochs=6, batch_size=32, search={"window": [2, 3], "width": [1, 16]})


def cluster(workers):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    return LocalCluster(n_workers=workers, threads_per_worker=2, worker_dashboard_address="127.0.0.1:0", **options)


def scores(**where):
    return [(entry.searched, entry.score) for entry in train(GRID, history=plant(), **where).contest.entries]


def test_the_best_point_of_the_grid_is_exported():
    trained = train(GRID, history=plant(), jobs=1)
    assert trained.contest.winner.searched == {"window": 3, "width": 16}
    assert trained.bundle.manifest.window == 3
    assert sum(entry.network == "dense" for entry in trained.contest.entries) == 4


def test_processes_give_the_same_scores():
    assert scores(jobs=2) == scores(jobs=1)


def test_a_dask_cluster_does_the_work_and_gives_the_same_scores():
    with cluster(2) as local:
        assert scores(dask=local.scheduler_address) == scores(jobs=1)
        assert sum(worker.state.executed_count for worker in local.workers.values()) >= 6


def test_a_cluster_without_workers_is_refused_rather_than_waited_for():
    with cluster(0) as local, pytest.raises(UserError, match="has no workers"):
        scores(dask=local.scheduler_address)
