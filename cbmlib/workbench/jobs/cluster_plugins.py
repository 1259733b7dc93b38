"""What a sweep adds to a Dask cluster, so that its workers need no special flags."""

import itertools
import socket
from pathlib import Path
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin, get_worker
from filelock import FileLock, Timeout

ONE_RUN = {"cbmlib-run": 1}  # a Dask resource: each worker has one, and each run needs it


class EquipWorker(WorkerPlugin):
    """Gives a worker the resource, and a slot: a number that no other on its machine has."""

    name = "cbmlib-worker"
    idempotent = True

    async def setup(self, worker: Worker) -> None:
        # The system frees a lock when its process dies, so a successor takes the same slot.
        scratch = Path(worker.local_directory).parent
        for slot in itertools.count():
            path = scratch / f"cbmlib-{socket.gethostname()}-{slot}.lock"
            self.slot = slot
            self.lock = FileLock(path, thread_local=False)
            try:
                self.lock.acquire(blocking=False)
                break
            except Timeout:
                continue
        await worker.set_resources(**ONE_RUN)

    def teardown(self, worker: Worker) -> None:
        self.lock.release()


class ExpectResource(SchedulerPlugin):
    """Dask looks for a waiting run as a worker joins, before `EquipWorker` has had its turn."""

    name = "cbmlib-scheduler"
    idempotent = True

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        scheduler.add_resources(worker, ONE_RUN)


def count_equipped(dask_scheduler: Scheduler) -> int:
    """The workers that have the resource. A run that is submitted before any has it waits for ever.

    Registering `EquipWorker` does not wait for them, if another sweep has just registered it.
    """
    return sum(
        ONE_RUN.keys() <= worker.resources.keys() for worker in dask_scheduler.workers.values()
    )


def with_slot(attempt: Any, run: Any) -> Any:
    """Call `attempt` with the run and this worker's slot."""
    plugin: Any = get_worker().plugins[EquipWorker.name]
    return attempt(run, plugin.slot)
