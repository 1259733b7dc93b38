"""Sweeps on a real scheduler with two worker processes, all on 127.0.0.1."""

import asyncio
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import psutil
import pytest
import torch
from tiny import toy_backbone, toy_data

import cbmlib
from cbmlib import InputError, TrainingError
from cbmlib.workbench.experiments import run_one, sweep
from cbmlib.workbench.experiments.grids import read_grid
from cbmlib.workbench.jobs.cluster import on_cluster
from cbmlib.workbench.study import folds

pytestmark = pytest.mark.slow
dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

GRID = """
dataset = "phantom"
backbone = "test_resnet"
pretrained = false
image_size = 32
epochs = 1
device = "cpu"
seed = [1, 2]
[[runs]]
method = ["sscbm", "procosa"]
labeled = 0.2
[[runs]]
method = "cbm"
labeled = 0  # fails
seed = 1
"""


def start_cluster(workers):
    # Dask gives each worker process OMP_NUM_THREADS=1, unless that is set already.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("MKL_NUM_THREADS", "1")
        return distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=3,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
        )


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.thorough
def test_the_folds_of_a_study_run_on_the_workers(client, monkeypatch):
    data = toy_data(30)
    options = {"method": "cbm", "frozen": True, "image_size": 16, "epochs": 1, "device": "cpu"}
    options |= {"backbone": toy_backbone(), "progress": False, "folds": 3}
    here = cbmlib.cross_validate(data, **options)
    monkeypatch.setattr(folds, "_train", None)  # in this process only
    there = cbmlib.cross_validate(data, scheduler=client.scheduler.address, **options)
    pd.testing.assert_frame_equal(here.predictions, there.predictions, atol=1e-5)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "grid.toml"
    path.write_text(GRID)
    return path


@pytest.fixture(scope="module")
def local(grid):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as the workers have: the count changes the order of sums
    try:
        return sweep(grid, grid.with_suffix(".csv"), progress=False)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("kill", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.thorough
def test_rows_equal_those_of_a_local_sweep(client, grid, local, tmp_path, kill):
    out, seen, killed = tmp_path / "out.csv", set(), False
    processes = client.run(lambda: psutil.Process().pid)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sweep, grid, out, scheduler=client.scheduler.address, progress=False)
        while not running.done():
            busy = {worker: tasks for worker, tasks in client.processing().items() if tasks}
            seen |= set(busy)
            if kill and not killed and len(busy) == 2:
                psutil.Process(processes[min(busy)]).kill()
                killed = True
            time.sleep(0.1)
    result = running.result()
    assert killed == kill and len(seen) >= 2
    assert (result.ran, len(result.failed), result.failed) == (4, 1, local.failed)
    varying = ["seconds", "commit"]
    for ours, theirs in [
        (result.table, local.table),
        (pd.read_csv(out), pd.read_csv(grid.with_suffix(".csv"))),
    ]:
        pd.testing.assert_frame_equal(
            ours.drop(columns=varying), theirs.drop(columns=varying), check_exact=True
        )


@contextmanager
def in_this_process(workers):
    """A cluster whose workers start at once, and share this module's variables."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=3,
        processes=False,
        scheduler_kwargs={"dashboard": False},
        **options,
    ) as cluster:
        yield cluster


def test_workers_on_one_machine_take_different_gpus(grid, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        "cbmlib.workbench.jobs.cluster.choose_device", lambda _: torch.device("cuda")
    )
    monkeypatch.setattr(run_one, "_measure", lambda run, device, sweep: str(device))
    with dask.config.set(temporary_directory=str(tmp_path)), in_this_process(2) as cluster:
        outcomes = on_cluster(read_grid(grid)[:2], cluster.scheduler_address, run_one.attempt)
        assert sorted(device for _, device in outcomes) == ["cuda:0", "cuda:1"]


def count_runs_here(run, slot):
    time.sleep(0.2)  # for another run to start, if it may
    return distributed.get_worker().state.executing_count


def test_two_sweeps_take_turns_on_a_worker_with_three_threads(grid):
    with in_this_process(1) as cluster, ThreadPoolExecutor(2) as pool:
        both = [
            on_cluster(read_grid(grid), cluster.scheduler_address, count_runs_here) for _ in "ab"
        ]
        counts = [count for outcomes in pool.map(list, both) for _, count in outcomes]
    assert counts == [1] * 10


def test_a_sweep_waits_while_another_equips_the_worker(grid, monkeypatch):
    equip = distributed.Worker.set_resources

    async def slowly(worker, **resources):
        await asyncio.sleep(1)
        await equip(worker, **resources)

    monkeypatch.setattr(distributed.Worker, "set_resources", slowly)
    pool, runs = ThreadPoolExecutor(2), read_grid(grid)[:1]
    with in_this_process(1) as cluster:
        both = [on_cluster(runs, cluster.scheduler_address, count_runs_here) for _ in "ab"]
        assert list(pool.map(list, both, timeout=60)) == [[(runs[0], 1)]] * 2


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError("It never happened")


@pytest.mark.thorough
def test_a_worker_that_joins_late_is_used_and_has_its_own_slot(grid, tmp_path):
    def meet(run, slot):
        (tmp_path / f"slot-{slot}").touch()
        wait_until(lambda: len(list(tmp_path.glob("slot-*"))) == 2)
        return slot

    with in_this_process(1) as cluster, ThreadPoolExecutor(1) as pool:
        running = pool.submit(list, on_cluster(read_grid(grid), cluster.scheduler_address, meet))
        wait_until(lambda: any(tmp_path.glob("slot-*")))
        cluster.scale(2)
        slots = [slot for _, slot in running.result()]
    assert len(slots) == 5 and len(set(slots)) == 2


@pytest.mark.thorough
def test_a_run_that_kills_the_only_worker_fails_alone(grid):
    runs = read_grid(grid)

    def fatal_to_one(run, slot):
        if run == runs[0]:
            psutil.Process().kill()
        return {"slot": slot}

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        start_cluster(1) as cluster,
    ):
        (_, failure), *others = on_cluster(runs, cluster.scheduler_address, fatal_to_one)
    assert "KilledWorker" in failure and "memory" in failure
    assert [run for run, _ in others] == runs[1:]
    assert all(isinstance(outcome, dict) for _, outcome in others)


@pytest.mark.thorough
def test_a_scheduler_that_stops_is_reported(grid, tmp_path):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        ThreadPoolExecutor(1) as pool,
        pytest.warns(UserWarning, match="no workers yet") as caught,
    ):
        with start_cluster(0) as cluster:
            running = pool.submit(
                sweep, grid, tmp_path / "out.csv", scheduler=cluster.scheduler_address
            )
            while not (running.done() or any("no workers" in str(w.message) for w in caught)):
                time.sleep(0.05)
        with pytest.raises(TrainingError, match="Lost the Dask scheduler"):
            running.result()


def test_no_scheduler_and_no_dask_are_reported(grid, tmp_path, monkeypatch):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
        ours.bind(("127.0.0.1", 0))  # held, and never listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            sweep(grid, tmp_path / "out.csv", scheduler=address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(InputError, match="pip install"):
            sweep(grid, tmp_path / "out.csv", scheduler=address)
