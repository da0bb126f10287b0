"""A real memory limit for one process, where the machine lets this one make a cgroup."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.process import Process

ROOT = Path("/sys/fs/cgroup")


@contextmanager
def memory_limit(process: Process, mib: int) -> Iterator[bool]:
    """Yields whether the kernel now kills `process` at that size. The process ends with the block.

    The group is made inside this process's own, so any limit on that still holds.
    """
    parent, setting = _own_group()
    group = parent / f"egressgate-bench-{process.pid}"
    try:
        group.mkdir()
        (group / setting).write_text(str(mib << 20))
        (group / "cgroup.procs").write_text(str(process.pid))
        is_limited = True
    except OSError:
        is_limited = False
    try:
        yield is_limited
    finally:
        process.kill()
        with suppress(OSError):
            group.rmdir()


def _own_group() -> tuple[Path, str]:
    """Its folder, and the name of the file that sets a limit."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {controller: path.lstrip("/") for _, controller, path in lines}
    if "memory" in paths:
        return ROOT / "memory" / paths["memory"], "memory.limit_in_bytes"
    return ROOT / paths.get("", ""), "memory.max"
