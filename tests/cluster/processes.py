"""Real `dask scheduler` and `dask worker` processes, for tests and benchmarks."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[2]


def until(condition, seconds=90):
    """Poll until the condition is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(0.02)
    return value


def running(process):
    """Whether a psutil process is there, and is more than a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class WorkerProcess:
    name: str
    host: str
    process: subprocess.Popen
    #: Its working directory, which the workers of one host share.
    folder: Path
    address: str = ""

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


class DaskProcesses:
    """A scheduler, its workers and a client, with all their files under one folder.

    By default each worker is a host of its own (`host-0`, `host-1`...), so the shuffle crosses
    sockets. Every worker has its own PYTHONHASHSEED. `prefix` goes before a command, as in
    `["ip", "netns", "exec", NAME]`.
    """

    def __init__(
        self, folder, workers=2, threads=1, *, hosts=None, env=None, security=None,
        dashboard=False, listen="127.0.0.1", prefix=(), python=sys.executable, **worker_options,
    ):  # fmt: skip
        self.folder = Path(folder)
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.workers = []
        self.client = None
        self._env = env or {}
        self._security = security
        self._dashboard = dashboard
        self._listen = listen
        self._prefix = prefix
        self._python = python
        self._processes = []
        try:
            self.start_scheduler()
            for host in hosts or [None] * workers:
                self.add_worker(host, threads, wait=False, **worker_options)
            self.wait_for_workers()
        except BaseException:
            self.close()
            raise

    def start_scheduler(self):
        """Start a scheduler on a new port, with a new client and no workers."""
        from distributed import Client

        self._close_client()
        file = self.folder / f"scheduler-{len(self._processes)}.json"
        self.scheduler = self._start(
            "scheduler", self.folder, {}, [*self._prefix, self._python],
            "scheduler", "--host", self._listen, "--port", "0", "--scheduler-file", file,
            "--dashboard-address", f"{self._listen}:0",
            "--dashboard" if self._dashboard else "--no-dashboard",
        )  # fmt: skip

        def address():
            assert self.scheduler.poll() is None, self.logs()
            with contextlib.suppress(OSError, ValueError):
                return json.loads(file.read_text())["address"]

        self.address = until(address)
        self.client = Client(self.address, set_as_default=False, security=self._security)

    def add_worker(
        self, host=None, threads=1, *, rack=None, memory="4GB", env=None, nanny=False,
        listen=None, prefix=None, python=None, wait=True,
    ):  # fmt: skip
        number = len(self.workers)
        name, host = f"worker-{number}", host or f"host-{number}"
        folder = self.folder / host
        folder.mkdir(exist_ok=True)
        listen = listen or self._listen
        settings = {"DASK_MR_DAG__HOST": host, "PYTHONHASHSEED": str(number + 1)}
        if rack:
            settings["DASK_MR_DAG__RACK"] = rack
        process = self._start(
            name, folder, settings | (env or {}),
            [*(self._prefix if prefix is None else prefix), python or self._python],
            "worker", self.address, "--host", listen, "--name", name, "--nthreads", threads,
            "--memory-limit", memory, "--nanny" if nanny else "--no-nanny",
            "--no-dashboard", "--dashboard-address", f"{listen}:0",
        )  # fmt: skip
        self.workers.append(WorkerProcess(name, host, process, folder))
        if wait:
            self.wait_for_workers()
        return self.workers[-1]

    def wait_for_workers(self):
        def all_there():
            known = self.client.scheduler_info(n_workers=-1)["workers"]
            addresses = {info["name"]: address for address, info in known.items()}
            for worker in self.workers:
                worker.address = worker.address or addresses.get(worker.name, "")
                assert worker.address or worker.process.poll() is None, self.logs()
            return all(worker.address for worker in self.workers)

        until(all_there)

    def kill_scheduler(self):
        self.scheduler.kill()
        self.scheduler.wait()

    def scratch_files(self):
        """What jobs have in the scratch folders."""
        return [
            Path(folder, name)
            for folder, folders, files in os.walk(self.scratch)
            for name in folders + files
            if "/job-" in f"{folder}/{name}".removeprefix(str(self.scratch))
        ]

    def logs(self):
        return "\n".join(
            f"--- {file.name}\n{file.read_text(errors='replace')}"
            for file in sorted(self.folder.glob("*.log"))
        )

    def close(self):
        self._close_client()
        for process in reversed(self._processes):
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                process.wait()
                for child in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        child.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def _close_client(self):
        if self.client is not None:
            with contextlib.suppress(OSError):
                self.client.close(timeout=5)

    def _start(self, name, folder, env, python, *arguments):
        settings = {
            "DASK_MR_DAG__SCRATCH": str(self.scratch),
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            "PYTHONPATH": str(CHECKOUT),
        }
        if self._security:
            arguments += (
                "--tls-ca-file", self._security.tls_ca_file,
                "--tls-cert", self._security.tls_client_cert,
                "--tls-key", self._security.tls_client_key,
            )  # fmt: skip
        with open(self.folder / f"{name}.log", "ab") as log:
            process = subprocess.Popen(
                [*python, "-m", "dask", *map(str, arguments)],
                cwd=folder,
                env=os.environ | settings | self._env | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process
