"""Runs `egressgate serve` as a user would, with its log in a file."""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from harness import Failure
from harness.process import PATH, Process

SECRET = "ghp_R3alS3cretOnlyTheOriginMaySee0123456"
ALIAS = "ghp_Al1asThatTheWorkloadHoldsInstead6543"
HOOK_PROGRAM = Path(__file__).resolve().with_name("hook.py")


class Gate(Process):
    """A listening gate, which finds SECRET in $BENCH_TOKEN."""

    def __init__(self, binary: Path, folder: Path, policy: str, cores: Collection[int] = ()) -> None:
        self.config = folder / "policy.toml"
        self.log = folder / "decisions.jsonl"
        self.config.write_text(policy)
        command = [str(binary), "serve", "--listen", "127.0.0.1:0"]
        command += ["--config", str(self.config), "--log", str(self.log)]
        began = time.monotonic()
        self._binary, self._env = (binary, {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)})
        super().__init__(command, folder, cores, {"BENCH_TOKEN": SECRET, **self._env})
        banner = self.wait_for(lambda: re.search(r"listening on \S+:(\d+)\n", self.printed()))
        self.start_seconds = time.monotonic() - began
        self.port = int(banner[1])
        self.ca = Path(self.wait_for(lambda: next(self.records(), None))["ca"])

    def reload(self) -> bool:
        """Runs `egressgate reload`, and says whether the gate took its policy file."""
        done = subprocess.run([self._binary, "reload"], check=False, env=self._env, capture_output=True, timeout=60)
        return done.returncode == 0

    def variables(self) -> dict[str, str]:
        """What `egressgate env` gives a workload."""
        printed = subprocess.check_output([self._binary, "env"], env=self._env, text=True, timeout=60)
        return dict(word.split("=", 1) for word in shlex.split(printed) if "=" in word)

    def records(self) -> Iterator[dict[str, Any]]:
        """The whole lines of the log so far."""
        with self.log.open("rb") as log:
            yield from (json.loads(line) for line in log if line.endswith(b"\n"))


def require(binary: Path, *tools: str) -> None:
    """Fails unless the gate and those programs are there."""
    if not binary.is_file():
        raise Failure(f"{binary} is missing: run `cargo build --release`")
    if missing := [tool for tool in tools if not shutil.which(tool, path=PATH)]:
        raise Failure(f"missing {', '.join(missing)}: run benches/install-peers.sh")


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that both commands take."""
    parser.add_argument(
        "--binary",
        type=lambda text: Path(text).resolve(),
        default=Path(__file__).resolve().parents[2] / "target/release/egressgate",
        help="the gate to run (default: target/release/egressgate)",
    )
    parser.add_argument("--keep", type=Path, metavar="NEW_DIR", help="keep configs and logs here")
