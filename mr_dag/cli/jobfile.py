"""Find the job that ``FILE.py[:NAME]`` and its ``--param`` values stand for."""

import shlex
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mr_dag.cli.exit import ErrorReporter
from mr_dag.cli.masking import find_secrets, mask_assignment
from mr_dag.cli.params import arguments_for
from mr_dag.errors import Error, UserCodeError

if TYPE_CHECKING:
    from mr_dag.api.job import Job

#: Not ``__main__``, so that a guarded ``job.run()`` stays idle, and not the file's own name,
#: which may be that of a library.
MODULE = "__job__"


@dataclass(frozen=True)
class JobFile:
    target: str
    #: Each as it was typed: ``name=value``.
    params: tuple[str, ...]

    def load(self) -> Job:
        from mr_dag.api.dataset import Dataset
        from mr_dag.api.job import Job

        file, colon, name = self.target.rpartition(":")
        if not (colon and name.isidentifier()):
            file, name = self.target, "job"
        if not Path(file).is_file():
            raise click.UsageError(f"There is no file {file}.")
        with _blaming_the_user(file):
            members = _execute(Path(file).resolve())
        if name not in members:
            jobs = ", ".join(key for key, value in members.items() if isinstance(value, Job))
            raise click.UsageError(
                f"{file} defines no {name!r}. Name a Job, or a function that returns one, "
                f"as {file}:NAME." + (f" Its jobs: {jobs}." if jobs else "")
            )
        job = members[name]
        if callable(job):
            arguments = arguments_for(job, name, self.params, members)
            with _blaming_the_user(f"{name}()"):
                job = job(**arguments)
        elif self.params:
            raise click.UsageError(f"--param needs a function, and {name!r} is not one.")
        if isinstance(job, Dataset):
            raise click.UsageError(
                f"{name!r} writes nothing. End it with a sink: .write_text(...)."
            )
        if not isinstance(job, Job):
            raise click.UsageError(f"{name!r} gives a {type(job).__name__}, not a Job.")
        return job

    def replay_command(self, record: str) -> str:
        return shlex.join(["mr-dag", "replay", self.target, record, *self._param_words])

    def run_options(self) -> dict[str, Any]:
        """What lets the job's page show the command too."""
        command = ["mr-dag", "replay", self.target, *self._param_words]
        return {"replay_command": [["cd", str(Path.cwd())], command]}

    def create_reporter(self, as_json: bool, suggests_replay: bool = True) -> ErrorReporter:
        replay_command = self.replay_command if suggests_replay else None
        return ErrorReporter(as_json, replay_command, find_secrets(self.params))

    @property
    def _param_words(self) -> list[str]:
        return [word for param in self.params for word in ("--param", mask_assignment(param))]


def _execute(path: Path) -> dict[str, Any]:
    """Run the file as ``python FILE`` would, with the modules beside it importable."""
    sys.path.insert(0, str(path.parent))
    module = sys.modules[MODULE] = types.ModuleType(MODULE)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


@contextmanager
def _blaming_the_user(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as cause:
        kind = type(cause) if isinstance(cause, Error) else UserCodeError
        error = kind(f"{where} raised {type(cause).__name__}")
        error.remote_traceback = _users_traceback(cause)
        raise error from cause


def _users_traceback(error: Exception) -> str:
    package = Path(__file__).parents[1]
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [
        frame
        for frame in summary.stack
        if not Path(frame.filename).is_relative_to(package)
        and not frame.filename.endswith("contextlib.py")
    ]
    return "".join(summary.format(chain=False))
