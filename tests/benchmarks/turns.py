"""Time several training runs an epoch at a time, in turn.

A shared machine's speed drifts within seconds, so the epochs that are compared must lie side by
side. Each run has a thread, which waits between epochs. Only one computes at any moment.
"""

import queue
import threading
import time


def epoch_times(side, epochs):
    """Yield the seconds of each epoch of `side(epochs, after_epoch)`, running it only on demand."""
    go_on, ended = threading.Semaphore(0), queue.SimpleQueue()

    def after_epoch(*_):
        ended.put(time.perf_counter())
        go_on.acquire()

    def run():
        go_on.acquire()
        try:
            side(epochs, after_epoch)
            ended.put(None)
        except Exception as error:
            ended.put(error)

    threading.Thread(target=run, daemon=True).start()
    while True:
        start = time.perf_counter()
        go_on.release()
        if (end := ended.get()) is None:
            return
        if isinstance(end, Exception):
            raise end
        yield end - start


def in_turn(sides, turns):
    """Each side's seconds for `turns` epochs, after one that sets up and warms up."""
    runs = {name: epoch_times(side, turns + 1) for name, side in sides.items()}
    times = {name: [] for name in sides}
    for turn in range(turns + 1):
        for name in list(sides)[:: -1 if turn % 2 else 1]:  # back and forth, to favour no side
            times[name].append(next(runs[name]))
    for run in runs.values():
        assert not list(run), "a side ran more epochs than it was asked to"
    return {name: own[1:] for name, own in times.items()}
