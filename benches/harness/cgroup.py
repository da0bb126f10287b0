"""A real memory limit for one process, where the machine lets this one make a cgroup."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


@contextmanager
def memory_limit(mib: int) -> Iterator[Callable[[int], bool]]:
    """Yields a function that puts a process under the limit, and says whether it could.

    The group is made inside this process's own, so any limit on that still holds.
    """
    parent, setting = _own_group()
    group = parent / f"egressgate-bench-{os.getpid()}"

    def confine(pid: int) -> bool:
        try:
            group.mkdir(exist_ok=True)
            (group / setting).write_text(str(mib << 20))
            (group / "cgroup.procs").write_text(str(pid))
        except OSError:
            return False
        return True

    try:
        yield confine
    finally:
        with suppress(OSError):
            group.rmdir()


def _own_group() -> tuple[Path, str]:
    """Its folder, and the name of the file that sets a limit."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {controller: path.lstrip("/") for _, controller, path in lines}
    if "memory" in paths:
        return ROOT / "memory" / paths["memory"], "memory.limit_in_bytes"
    return ROOT / paths.get("", ""), "memory.max"
