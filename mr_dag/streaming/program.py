"""Start a user's program for a task, in the folder and environment that Hadoop would give it."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import mr_dag as mr
from mr_dag.streaming.options import UsageError
from mr_dag.streaming.pipe import exchange
from mr_dag.streaming.shipping import lay_out


class ExecutableFailed(Exception):
    """A mapper, combiner or reducer could not start, or ended with an error."""


def split_command(flag: str, command: str) -> tuple[str, ...]:
    """As in Hadoop there is no shell: quotes group words, and a backslash is plain text."""
    if command == "aggregate" or command.startswith("org.apache.hadoop."):
        raise UsageError(f"{flag} {command} is not implemented; give a program")
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        words = tuple(lexer)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None
    if not words:
        raise UsageError(f"{flag} is empty")
    return words


def variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Settings as a program finds them in its environment."""
    return {re.sub(r"[^0-9A-Za-z]", "_", name): value for name, value in settings.items()}


@dataclass(frozen=True)
class Executable:
    role: str
    argv: tuple[str, ...]
    #: A broadcast of ``read_shipped``.
    shipped: Any = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)
    check_exit: bool

    def run(self, lines: Iterator[str], input_file: str | None = None) -> Iterator[list[str]]:
        """The program's output, some lines at a time."""
        name = f"the {self.role} {self.argv[0]}"
        tail: deque[str] = deque(maxlen=20)
        with tempfile.TemporaryDirectory(prefix="streaming-") as folder:
            lay_out(self.shipped.value, folder)
            try:
                process = self._start(folder, input_file)
            except OSError as error:
                raise ExecutableFailed(
                    f"{name} cannot be started ({error.strerror}). Ship it with -files, "
                    "and check a script's #! line"
                ) from None
            with process:
                try:
                    yield from exchange(process, lines, tail)
                    status = process.wait()
                finally:
                    process.kill()
        if status and self.check_exit:
            end = f"exited with status {status}" if status > 0 else f"got signal {-status}"
            raise ExecutableFailed("\n".join([f"{name} {end}", *tail]))
        deque(lines, maxlen=0)  # A program such as head may leave some.

    def _start(self, folder: str, input_file: str | None) -> subprocess.Popen[bytes]:
        environment = {**os.environ, **_task_variables(input_file), **self.environment}
        search = os.pathsep.join([folder, *os.get_exec_path(environment)])
        found = None if "/" in self.argv[0] else shutil.which(self.argv[0], path=search)
        argv = [found or os.path.join(folder, self.argv[0]), *self.argv[1:]]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environment
        )


def _task_variables(input_file: str | None) -> dict[str, str]:
    context = mr.context()
    task = f"0_0000_{context.phase[0]}_{context.task:06d}"
    values = {
        ("mapreduce_task_partition", "mapred_task_partition"): str(context.task),
        ("mapreduce_task_ismap", "mapred_task_is_map"): str(context.phase == "map").lower(),
        ("mapreduce_task_id", "mapred_tip_id"): f"task_{task}",
        ("mapreduce_task_attempt_id", "mapred_task_id"): f"attempt_{task}_{context.attempt}",
        ("mapreduce_map_input_file", "map_input_file"): input_file,
    }
    return {name: value for names, value in values.items() for name in names if value}
