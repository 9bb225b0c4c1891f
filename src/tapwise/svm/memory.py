"""How much memory a dense fit may take. Past it the system kills the process, with no message."""

from pathlib import Path

import psutil

# A container sees the memory of its host, but is held to this.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes() -> int:
    """The memory that this process can still take without swapping."""
    free = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit) - psutil.Process().memory_info().rss)
    return free
