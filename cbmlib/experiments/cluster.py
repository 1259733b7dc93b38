"""Hand runs to the workers of a Dask cluster."""

import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from cbmlib.errors import InputError, TrainingError
from cbmlib.experiments.grids import Run
from cbmlib.experiments.results import Row

_TRIES = 3  # workers that a run may outlive before it counts as the cause

Outcomes = Generator[tuple[Run, Row | str], None, None]  # a row, or why there is none
_Attempt = Callable[[Run, int], Row | str]


def on_cluster(runs: list[Run], address: str, attempt: _Attempt) -> Outcomes:
    """Each run's outcome as it ends. Workers call `attempt` with the run and their slot."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install 'dask[distributed]'") from None
    advice = "Check that `dask scheduler` runs, and give the address that it prints."
    if not address.strip():
        raise InputError(f"The scheduler's address is empty. {advice}")
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}. {advice}") from error
    with closing(client):
        try:
            if not client.nthreads():
                warnings.warn(f"{address} has no workers yet. Waiting for one.", stacklevel=3)
            yield from _hand_out(runs, client, attempt)
        except (OSError, RuntimeError) as error:
            raise TrainingError(
                f"Lost the Dask scheduler at {address}. The finished runs are stored: start it "
                "again, and repeat the sweep for the rest."
            ) from error


def _hand_out(runs: list[Run], client: Any, attempt: _Attempt) -> Outcomes:
    """One run for each worker. Left to itself, Dask would give one to each of its threads."""
    waiting, tries = deque(runs), Counter[str]()
    busy: dict[str, tuple[Run, int, Any]] = {}
    while waiting or busy:
        workers = client.nthreads()
        for worker, (run, _, future) in list(busy.items()):
            if worker in workers and not future.done():
                continue
            del busy[worker]
            try:
                outcome = future.result(timeout=30 if worker in workers else 0.1)
            except Exception as error:  # the run's own errors come back as messages
                future.cancel()
                if tries[run.identity] < _TRIES:
                    waiting.appendleft(run)
                    continue
                cause = f"{type(error).__name__}: {error}" if worker in workers else "it died"
                outcome = (
                    f"No worker finished it in {_TRIES} tries ({cause}). Check the workers' "
                    "memory, and that they have this cbmlib."
                )
            yield run, outcome
        for worker in [worker for worker in workers if worker not in busy][: len(waiting)]:
            run, host = waiting.popleft(), worker.rpartition(":")[0]
            taken = {slot for w, (_, slot, _) in busy.items() if w.rpartition(":")[0] == host}
            slot = min(set(range(len(taken) + 1)) - taken)
            tries[run.identity] += 1
            future = client.submit(attempt, run, slot, workers=[worker], pure=False)
            busy[worker] = run, slot, future
        time.sleep(0.1)
