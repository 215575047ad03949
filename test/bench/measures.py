"""The measurements that parts are made of. Each ends by checking that every event arrived, once."""

import ctypes
import mmap
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from bench import workload
from bench.environment import Run
from bench.relays import Librdkafka, Relay, Sender
from bench.results import SLOWDOWN, Measurement
from harness import Database, Postgres

RATE, MEGABYTES, CPU, MEMORY = "Events/s", "MB/s", "CPU an event, µs", "Private memory, MB"
MEDIAN, P99 = "Median, ms", "99th percentile, ms"
COMMITS, END_TO_END = "Commits/s", "End to end, events/s"
ALONE = "librdkafka alone, events/s"

# The share of samples to skip: the first events reach a relay that has just been resumed.
SKIPPED_SHARE = 0.1

_libc = ctypes.CDLL(None)


def get_cpu_seconds(pid: int) -> float:
    """Return the CPU time of all threads of pid. /proc counts only whole clock ticks."""
    clock = ctypes.c_int()
    if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(f"process {pid} has ended")
    return time.clock_gettime(clock.value)


def get_private_megabytes(pid: int) -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def measure_elapsed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure_backend_cpu(db: Database, statement: str) -> float:
    """Return the backend's CPU seconds for statement, including its commit."""
    pid = db.fetch_value("SELECT pg_backend_pid()")
    before = get_cpu_seconds(pid)
    db.execute(statement)
    return get_cpu_seconds(pid) - before


def set_fsync(server: Postgres, on: bool) -> None:
    """Set fsync on server and its standbys. Backlogs are written with it off, to save time."""
    value = "on" if on else "off"
    for member in server.list_with_descendants():
        if member.settings["fsync"] != value:
            member.configure({"fsync": value})
            if on:
                os.sync()


def touch_memory(size: int) -> None:
    """Fault in size bytes: a virtual machine returns idle memory to its host, and the broker would wait for it."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
    mmap.mmap(-1, min(size, psutil.virtual_memory().available // 2), flags).close()


class ResourceMeter:
    """Measures the CPU time and memory of a sender's processes from now on. A relay's process may start later."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._pids = sender.get_pids()
        self._before = {pid: get_cpu_seconds(pid) for pid in self._pids}
        self.peak_megabytes = 0.0

    def sample(self) -> None:
        pids, self._pids = self._pids or self._sender.get_pids(), []
        with suppress(OSError, IndexError):
            self.peak_megabytes = max(self.peak_megabytes, sum(map(get_private_megabytes, pids)))
            self._pids = pids

    def get_cpu_seconds(self) -> float:
        self.sample()
        pids = self._sender.get_pids()
        assert pids, "the relay has ended"
        return sum(get_cpu_seconds(pid) - self._before.get(pid, 0) for pid in pids)


def measure_drain(sender: Sender, events: int) -> Measurement:
    """Measure from resuming sender until the broker has the whole backlog."""
    if isinstance(sender, Relay):
        set_fsync(sender.db.server, False)
    # A walsender starts on the backlog while that is written.
    meter = ResourceMeter(sender)
    sender.enqueue(events)
    touch_memory(2 * events * sender.shape.size)
    started = time.perf_counter()
    sender.resume()
    sender.topics.wait(events, meter.sample)
    seconds = time.perf_counter() - started
    cpu = meter.get_cpu_seconds()
    megabytes = sender.topics.verify(events).bytes / 1e6
    sender.reset()
    return {
        RATE: events / seconds,
        MEGABYTES: megabytes / seconds,
        CPU: cpu / events * 1e6,
        MEMORY: meter.peak_megabytes,
    }


def compare_drain(relay: Relay, baseline: Librdkafka, events: int) -> Measurement:
    measurement, baseline_rate = measure_drain(relay, events), measure_drain(baseline, events)[RATE]
    return {**measurement, ALONE: baseline_rate, SLOWDOWN: baseline_rate / measurement[RATE]}


def compute_percentiles(delays: Sequence[int]) -> Measurement:
    quantiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {MEDIAN: quantiles[49] / 1000, P99: quantiles[98] / 1000}


def run_steady_load(run: Run, relay: Relay, rate: int, seconds: float) -> list[int]:
    """Return each event's latency from statement to consumer, in microseconds. The relay must be running."""
    clients = 1 if rate < 1000 else 8
    events_per_client = run.scale_count(rate * seconds / clients, minimum=20)
    set_fsync(relay.db.server, run.env.options.fsync)
    with relay.topics.consuming(clients * events_per_client) as finish:
        workload.run_pgbench(
            relay.db,
            relay.build_statement(workload.ONE_SAMPLE, workload.WITH_CLOCK),
            clients,
            events_per_client,
            rate,
        )
        return finish().delays


def measure_latency(run: Run, relay: Relay, rate: int = 200, seconds: float = 2.5) -> Measurement:
    relay.start()
    delays = run_steady_load(run, relay, rate, seconds)
    relay.reset()
    return compute_percentiles(delays[round(len(delays) * SKIPPED_SHARE) :])


def measure_writers(run: Run, relay: Relay, clients: int, events: int, paused: bool = False) -> Measurement:
    """Measure clients that commit one event per transaction, with no rate limit."""
    events_per_client = run.scale_count(events / clients, minimum=10)
    total = events_per_client * clients
    set_fsync(relay.db.server, run.env.options.fsync)
    if not paused:
        relay.start()
    commits = workload.run_pgbench(
        relay.db, relay.build_statement(workload.ONE_SAMPLE), clients, events_per_client
    )
    if paused:
        relay.resume()
    lag_seconds = measure_elapsed(lambda: relay.topics.wait(total))
    relay.topics.verify(total)
    relay.reset()
    return (
        {COMMITS: commits}
        if paused
        else {COMMITS: commits, END_TO_END: total / (total / commits + lag_seconds)}
    )
