"""The gate under test. A workload is a shell script, run under `run` or beside `serve`."""

import json
import os
import signal
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig.network import PATIENCE, Certificates, Dns, wait_until

BINARY = os.environ["EGRESSGATE_BIN"]
TOOLS = os.environ["EGRESSGATE_TOOLS"]
# rustup's stand-in for cargo would look for its toolchain in the workload's empty home.
TOOLCHAIN = subprocess.check_output(["rustc", "--print=sysroot"], text=True).strip()


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    # What `run` itself wrote to standard error.
    summary: str = ""

    def output(self) -> str:
        """Standard output of a script that must have succeeded."""
        assert self.status == 0, self.stdout + self.stderr + self.summary
        return self.stdout


class Gate(ABC):
    def __init__(self, folder: Path, dns: Dns, certificates: Certificates) -> None:
        self.work = folder / "work"
        self.home = folder / "home"
        self.log = folder / "log.jsonl"
        self.config = folder / "policy.toml"
        self.work.mkdir()
        self.home.mkdir()
        # Nothing else is inherited: this machine's own proxy and CA settings must not help.
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8"}
        # Variables that the gate has and a workload must not.
        self.secrets: dict[str, str] = {}
        self.extra_roots = [str(certificates.root)]
        self._dns = dns

    def start(self, *allowed: str, tunnels: tuple[str, ...] = (), more: str = "") -> None:
        """`more` is TOML that continues the [network] table."""
        self.config.write_text(f"""
            dns.servers = ["{self._dns.address}"]
            tls.extra_roots = {json.dumps(self.extra_roots)}
            [network]
            allowed_domains = {json.dumps(allowed)}
            tunnel_domains = {json.dumps(tunnels)}
            allowed_networks = ["127.0.0.0/8"]
            {more}
        """)

    @abstractmethod
    def sh(self, script: str, *, private_tools: bool = False) -> Outcome:
        """`private_tools`: the script runs programs that may be in this user's real home."""

    @abstractmethod
    def stop(self) -> None: ...

    def records(self, event: str) -> list[dict[str, Any]]:
        text = self.log.read_text() if self.log.exists() else ""
        records = map(json.loads, text.split("\n")[:-1])
        return [record for record in records if record["event"] == event]

    def decisions(self, host: str) -> list[dict[str, Any]]:
        return [record for record in self.records("decision") if record.get("host") == host]

    def reasons(self, host: str) -> set[str]:
        return {record["reason"] for record in self.decisions(host)}

    def execute(self, command: list[str], environment: dict[str, str]) -> Outcome:
        with subprocess.Popen(
            command,
            cwd=self.work,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=PATIENCE)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                stdout, stderr = process.communicate()
                raise AssertionError(f"{command} hung:\n{stdout}{stderr}") from None
        assert "panicked" not in stderr, stderr
        return Outcome(process.returncode, stdout, stderr)

    def _options(self) -> list[str]:
        return ["--config", str(self.config), "--log", str(self.log)]


class Run(Gate):
    flags: tuple[str, ...] = ()
    # What the scripts need beside their working folder and the programs on PATH.
    shared: tuple[str, ...] = ()

    def sh(self, script: str, *, private_tools: bool = False) -> Outcome:
        # Root's workload gets an unprivileged id, which cannot enter root's real home.
        user = ["--user", "root"] if private_tools and os.geteuid() == 0 else []
        tools = ["--read", TOOLS, "--read", TOOLCHAIN] if private_tools else []
        errors = self.work / "stderr"
        errors.write_text("")
        workload = ["sh", "-ec", f"exec 2>{errors.name}\n{script}"]
        command = [BINARY, "run", *self._options(), *self.flags, *self.shared, *tools, *user, "--", *workload]
        ran = self.execute(command, self.environment | self.secrets)
        return Outcome(ran.status, ran.stdout, errors.read_text(), summary=ran.stderr)

    def stop(self) -> None:
        pass


class Serve(Gate):
    process: subprocess.Popen[str] | None = None

    def start(self, *allowed: str, tunnels: tuple[str, ...] = (), more: str = "") -> None:
        super().start(*allowed, tunnels=tunnels, more=more)
        command = [BINARY, "serve", *self._options(), "--listen", "127.0.0.1:0"]
        process = subprocess.Popen(command, env=self.environment | self.secrets, text=True)
        self.process = process
        wait_until(lambda: process.poll() is not None or self._is_ready(), "the gate")
        assert process.poll() is None, "the gate did not start"

    def _is_ready(self) -> bool:
        return self.execute([BINARY, "env"], self.environment).status == 0

    @property
    def address(self) -> str:
        return str(self.records("start")[0]["listen"])

    def sh(self, script: str, *, private_tools: bool = False) -> Outcome:
        exports = self.execute([BINARY, "env"], self.environment).output()
        return self.execute(["sh", "-ec", f"{exports}\n{script}"], self.environment)

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            assert self.process.wait(PATIENCE) == 0
