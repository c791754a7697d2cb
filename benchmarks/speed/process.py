"""Run an engine in a process of its own, so that a slow or broken one can be stopped.

The harness writes a line of JSON for each run, and the process answers with its seconds.
"""

import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.speed.cases import named
from benchmarks.speed.engines import ENGINES
from tests.cluster.processes import CHECKOUT

#: Daft needs an older pyarrow than the other peers, so it has an environment of its own.
DAFT_PYTHON = CHECKOUT / ".venv-daft/bin/python"
#: Ray's servers listen on every interface, so it gets a network namespace with only loopback.
LOOPBACK_ONLY = [
    *("unshare", "--net", "--map-root-user"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]
START_SECONDS = 300


class Unavailable(Exception):
    """The engine cannot run on this machine."""


class Failed(Exception):
    """The engine's process ended. The message is the end of its log."""


def python_for(engine):
    if engine == "Daft":
        if not DAFT_PYTHON.exists():
            raise Unavailable("it is not installed; `make .venv-daft/has-daft` installs it")
        return [DAFT_PYTHON]
    if engine == "Ray Data":
        try:
            subprocess.run([*LOOPBACK_ONLY, "true"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable("`unshare` and `ip` could not make a network namespace") from error
        return [*LOOPBACK_ONLY, sys.executable]
    return [sys.executable]


class EngineProcess:
    def __init__(self, engine):
        self.engine = engine
        self._process = None

    @property
    def started(self):
        return self._process is not None

    def start(self):
        """Start the engine, unless it is running, and wait until it is ready."""
        if self.started:
            return
        python = python_for(self.engine)
        self._folder = Path(tempfile.mkdtemp())
        self._family = set()
        with open(self._folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                [*python, "-m", __name__, self.engine, self._folder],
                cwd=CHECKOUT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        self._answer(START_SECONDS)

    def run(self, case, paths, limit):
        """The seconds of one run. Past `limit`, the engine is stopped and TimeoutError raised."""
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([case.name, *map(str, paths)]).encode() + b"\n")
        return float(self._answer(limit))

    def close(self, patience=30):
        if not self.started:
            return
        self._note_family()
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        self._process.wait()
        for member in self._family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self._process.stdout.close()
        self._process = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _answer(self, limit):
        if not select.select([self._process.stdout], [], [], limit)[0]:
            self.close(patience=0)
            raise TimeoutError(f"no answer in {limit:g} s")
        if not (line := self._process.stdout.readline()):
            log = (self._folder / "log").read_text(errors="replace")
            self.close()
            raise Failed(log[-3000:])
        self._note_family()
        return line

    def _note_family(self):
        """A process that crashes leaves its children to be found by no other way."""
        with suppress(psutil.NoSuchProcess):
            self._family.update(psutil.Process(self._process.pid).children(recursive=True))


def serve(engine, folder):
    # Whatever an engine prints goes to the log, and not among the answers.
    answers = open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(2, 1)
    with ENGINES[engine](Path(folder)) as run:
        print("ready", file=answers)
        for line in sys.stdin:
            name, *paths = json.loads(line)
            paths = [path if "://" in path else Path(path) for path in paths]
            began = time.perf_counter()
            own_seconds = run(named(name), *paths)
            seconds = time.perf_counter() - began
            print(own_seconds if isinstance(own_seconds, float) else seconds, file=answers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
