"""How many tasks to keep in flight when the user does not say."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evolver.types.runs import TaskLoad

MAX_JOBS_PER_MACHINE = 64
"""Past this, a provider's rate limit is usually what a harness waits for."""
MEMORY_SHARE = 0.5
_MB = 1024 * 1024
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Capacity:
    cores: int
    memory_mb: float
    machines: int = 1


def choose_jobs(load: TaskLoad | None, capacity: Capacity) -> int:
    """From a task's typical CPU time, wall time and peak memory."""
    if load is None:  # the first tasks measure it, and more of them would crowd the cores and skew that
        return min(max(2, local_capacity().cores), 16)
    tasks_to_fill_a_core = max(1, load.wall_ms / max(load.cpu_ms, 1))
    # One more for each core covers the moments in which evolver stores a result and starts the next task.
    to_fill_cores = math.ceil(capacity.cores * tasks_to_fill_a_core) + capacity.cores
    ceiling = max(MAX_JOBS_PER_MACHINE * capacity.machines, 2 * capacity.cores)
    fit_in_memory = int(capacity.memory_mb * MEMORY_SHARE / max(load.memory_mb, 1))
    return max(1, min(to_fill_cores, ceiling, fit_in_memory))


def local_capacity() -> Capacity:
    """What this process may use, which in a container is less than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    limits = [*_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")]
    return Capacity(cores, min([_available_bytes(), *limits]) / _MB)


def _available_bytes() -> int:
    with suppress(OSError, IndexError):
        return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def _numbers(name: str) -> list[int]:
    """Empty where the file is missing or says `max`."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []
