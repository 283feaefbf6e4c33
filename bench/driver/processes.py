# SPDX-License-Identifier: MIT
"""Private servers, and the workers that use them. workers/stopwatch.h has the protocol."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from .rows import Work
from .tools import BENCH, ICEORYX, PLASMA, BenchError, Tools, UnavailableError

PATIENCE = 60  # seconds
ROUDI_SOCKET = Path("/tmp/roudi")
LIBC, PR_SET_PDEATHSIG = ctypes.CDLL(None), 1


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    pids = [pid]
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError):
            for child in listing.read_text().split():
                pids += family(int(child))
    return pids


def end(process: subprocess.Popen[str], log: Path | None = None) -> None:
    """Waits for a process that has been told to end. Its failure does not hide an earlier one."""
    has_failed = sys.exc_info()[0] is not None
    try:
        process.wait(PATIENCE)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
    if process.wait() not in (0, -signal.SIGTERM):
        complaint = f"{process.args!r} ended with status {process.returncode}"
        complaint += f"\n{log.read_text()}" if log else ""
        if not has_failed:
            raise BenchError(complaint)
        print(complaint, file=sys.stderr)


def socket_flags(path: Path) -> list[int]:
    """Of the sockets that are bound there. Connecting would disturb their owner."""
    lines = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    sockets = (line.split(maxsplit=7) for line in lines)
    return [int(fields[3], 16) for fields in sockets if fields[7:] == [str(path)]]


def is_listening(path: Path) -> bool:
    return any(socket_flags(path))


def detach() -> None:
    """For a child. Ctrl+C reaches only the driver, which ends all in order. None outlives it."""
    os.setpgrp()
    LIBC.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


@dataclass
class Server:
    pids: list[int]
    address: str = ""


@dataclass
class Turn:
    start: int
    end: int
    client_cpu: int
    server_cpu: int
    samples: list[int]


class Worker:
    def __init__(self, command: Sequence[str], environment: dict[str, str]) -> None:
        self.command = " ".join(command)
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=detach,
        )

    def tell(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # hear() reports it
            os.write(self.process.stdin.fileno(), f"{line}\n".encode())

    def hear(self) -> str:
        assert self.process.stdout
        line: str = self.process.stdout.readline()
        if line.startswith("unavailable "):
            raise UnavailableError(line.split(maxsplit=1)[1].strip())
        if not line:
            raise BenchError(f"{self.command} does not answer")
        return line

    def prepare(self) -> None:
        self.tell("prepare")
        self.hear()

    def start(self, deadline: int) -> None:
        self.tell(f"run {deadline}")

    def interrupt(self) -> None:
        self.process.send_signal(signal.SIGUSR1)

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        if sys.exc_info()[0]:  # then it may be in the middle of a run
            try:
                self.process.wait(1)
            except subprocess.TimeoutExpired:
                os.killpg(self.process.pid, signal.SIGTERM)
        end(self.process)


def finish(workers: Sequence[Worker]) -> list[Turn]:
    """Waits for the runs. Samples are fetched once all have ended, so that it disturbs none."""
    turns = []
    for worker in workers:
        start, stop, client_cpu, server_cpu = map(int, worker.hear().split())
        turns.append(Turn(start, stop, client_cpu, server_cpu, []))
    for worker, turn in zip(workers, turns):
        worker.tell("samples")
        turn.samples = list(map(int, worker.hear().split()))
    return turns


def step(worker: Worker) -> Turn:
    worker.start(0)
    return finish([worker])[0]


class Stage(ExitStack):
    """Starts processes, which inherit the driver's cores, and ends them in reverse order."""

    def __init__(self, tools: Tools) -> None:
        super().__init__()
        self.tools = tools
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="shmd-bench-")))
        self.roudi: Server | None = None
        # Default settings, and nothing that leads to the machine's own daemon or journal.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SHMC_", "SHMD_", "NOTIFY_", "JOURNAL_", "LISTEN_", "WATCHDOG"))
        }

    def _serve(
        self, command: list[str], is_ready: Callable[[], bool], log: Path | None = None
    ) -> int:
        """Returns the server's pid. Without a log it is wrapped, and its output is the driver's."""
        with log.open("w") if log else nullcontext(sys.stderr) as output:
            process = subprocess.Popen(
                command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                text=True,
                preexec_fn=detach,
            )

        def server_pid() -> int:
            """A wrapper such as strace is its parent. A keeper has children, which come and go."""
            return family(process.pid)[-1] if log is None else process.pid

        def stop() -> None:
            if process.poll() is None:
                os.kill(server_pid(), signal.SIGTERM)
            if has_started or process.poll() is None:
                end(process, log)

        has_started = False
        self.callback(stop)
        deadline = time.monotonic() + PATIENCE
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} does not start. {log.read_text() if log else ''}")
            time.sleep(0.002)
        has_started = True
        return server_pid()

    def shmd(self, settings: str = "") -> Server:
        """Both roles by themselves, as the units start them."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        front, keeper, config = folder / "shmd.sock", folder / "keeper.sock", folder / "shmd.conf"
        config.write_text(settings)
        shmd = [str(self.tools.tree / "daemon/shmd"), f"--config={config}"]
        keep = [*shmd, "--keeper", f"--socket={keeper}"]
        attach = [*self.tools.wrap_daemon, *shmd, f"--attach={keeper}", f"--socket={front}"]
        log = None if self.tools.wrap_daemon else folder / "front.log"
        pids = [
            self._serve(keep, lambda: is_listening(keeper), folder / "keeper.log"),
            self._serve(attach, lambda: is_listening(front), log),
        ]
        return Server(pids, str(front))

    def _plasma(self) -> Server:
        path = Path(tempfile.mkdtemp(dir=self.folder), "plasma.sock")
        store = str(PLASMA / "bin/plasma-store-server")
        command = [store, "-m", "1000000000", "-s", str(path)]
        pid = self._serve(command, lambda: is_listening(path), path.with_suffix(".log"))
        return Server([pid], str(path))

    def _iceoryx(self) -> Server:
        """RouDi's names are fixed, so a machine has one. If it is not ours, it is left alone."""
        if not self.roudi:
            if socket_flags(ROUDI_SOCKET):
                raise UnavailableError("another iox-roudi is running")
            command, log = [str(ICEORYX / "bin/iox-roudi")], self.folder / "roudi.log"
            try:
                pid = self._serve(command, lambda: "ready for clients" in log.read_text(), log)
            except BenchError as error:
                why = "iox-roudi does not start; it needs 256 MiB in /dev/shm"
                raise UnavailableError(why) from error
            self.roudi = Server([pid])
        return self.roudi

    def server(self, system: str) -> Server:
        self.tools.worker(system)  # or else it is unavailable
        start = {
            "shmd": self.shmd,
            "shmclient": self.shmd,
            "plasma": self._plasma,
            "iceoryx": self._iceoryx,
        }.get(system)
        return start() if start else Server([])

    def worker(self, work: Work, server: Server, wrapped: bool = False) -> Worker:
        command = [*self.tools.worker(work.system), work.name, str(work.size), str(work.count)]
        environment = self.environment | {
            "BENCH_SERVERS": " ".join(map(str, server.pids)),
            "SHMD_SOCKET": server.address or str(self.folder / "nobody.sock"),
            "PLASMA_SOCKET": server.address,
            "PYTHONPATH": f"{self.tools.built}:{BENCH}",
        }
        if work.system == "shmclient":
            environment["LD_LIBRARY_PATH"] = str(self.tools.tree / "client/.libs")
        worker = Worker(self.tools.wrap_client * wrapped + command, environment)
        self.callback(worker.close)
        worker.hear()
        return worker
