"""Hand a sweep's runs, or a study's folds, to the workers of a Dask cluster."""

import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import closing
from typing import Any, TypeVar

import torch

from cbmlib._features.devices import choose_device
from cbmlib.errors import InputError, TrainingError

_RETRIES = 2  # after an error; after a worker's death, Dask's own `allowed-failures` applies
_POLL_SECONDS = 0.1

Run = TypeVar("Run")  # a piece of work
Row = TypeVar("Row")  # its result
Outcomes = Generator[tuple[Run, Row | str], None, None]  # a row, or why there is none
_Attempt = Callable[[Run, int], Row | str]
# Seeds belong to the whole process, so two runs must never share one at the same time.
_one_at_a_time = threading.Lock()


def on_cluster(runs: list[Run], address: str, attempt: _Attempt[Run, Row]) -> Outcomes[Run, Row]:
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
        except (OSError, RuntimeError, CancelledError) as error:
            raise TrainingError(
                f"Lost the Dask scheduler at {address}. The finished runs are stored: start it "
                "again, and repeat the command for the rest."
            ) from error


def _hand_out(runs: list[Run], client: Any, attempt: _Attempt[Run, Row]) -> Outcomes[Run, Row]:
    """Dask places the runs, keeps them to one at a time on a worker, and retries them."""
    from cbmlib.workbench.jobs import cluster_plugins as plugins  # it needs Dask

    try:
        client.register_plugin(plugins.EquipWorker())
        client.register_plugin(plugins.ExpectResource())
    except ImportError as error:
        raise InputError(
            f"Install this cbmlib for the scheduler and for every worker ({error})."
        ) from error
    waiting = deque(runs)
    submitted: dict[Any, Run] = {}
    while waiting or submitted:
        # No more runs than workers: Dask blames a worker's death on all the runs in its queue.
        workers = client.run_on_scheduler(plugins.count_equipped)
        while waiting and len(submitted) < workers:
            run = waiting.popleft()
            submitted[
                client.submit(
                    plugins.with_slot,
                    attempt,
                    run,
                    resources=plugins.ONE_RUN,
                    retries=_RETRIES,
                    pure=False,
                )
            ] = run
        for future in [future for future in submitted if future.done()]:
            yield submitted.pop(future), _outcome(future)
        time.sleep(_POLL_SECONDS)


def _outcome(future: Any) -> Any:
    if future.status != "error":
        return future.result()  # a run's own errors come back as messages
    cause = type(future.exception()).__name__
    return (
        f"No worker finished it in several tries ({cause}: {future.exception()}). Check the "
        "workers' memory, and that they have this cbmlib."
    )


def attempt_on(
    name: str | torch.device | None, slot: int | None, work: Callable[[torch.device], Row]
) -> Row | str:
    """Carry out one piece of training on a worker's own device, and turn a fault into a message.

    Workers on one machine have different slots, and so different GPUs.
    """
    device = None
    try:
        with _one_at_a_time:
            device = choose_device(name)
            if slot is not None and device == torch.device("cuda"):
                device = torch.device("cuda", slot % torch.cuda.device_count())
            return work(device)
    except (InputError, TrainingError) as error:
        return str(error)
    except Exception as error:  # whatever it was, the other runs go on
        message = f"{type(error).__name__}: {error}"
        if device is None or _still_works(device):
            return message
        if slot is not None:
            print(message, file=sys.stderr, flush=True)
            os._exit(1)  # Dask starts a new worker, and tries the run again
        raise TrainingError(
            f"The GPU failed, and this process cannot use it again ({message}). The finished runs "
            "are stored: repeat the command, or restart the notebook's kernel, for the rest."
        ) from error


def _still_works(device: torch.device) -> bool:
    """After some errors, such as a failed assertion in a kernel, every call to CUDA fails."""
    try:
        return torch.ones(1, device=device).item() == 1
    except RuntimeError:
        return False
