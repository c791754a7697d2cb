"""The errors that users see."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mr_dag.protocol.status import JobStatus


class Error(Exception):
    """The base of every error that mr_dag raises."""

    #: The traceback from the process that failed, cut down to the user's frames.
    remote_traceback: str = ""
    #: Names the record or key at fault, for ``replay`` and ``mr-dag replay``.
    record: str = ""
    #: The final status of the job, with its attempts, if it had started.
    status: JobStatus | None = None

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the failed job's status page as one HTML file; or this error, if none started."""
        from mr_dag.status import report_file

        report_file.save(self.status or f"{type(self).__name__}: {self}", path)

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the user's frames and the message, without mr_dag's frames."""
        return [*self.remote_traceback.splitlines()[:-1], f"{type(self).__name__}: {self}"]


class UserCodeError(Error):
    """A user's function raised, crashed, hung or broke a rule of the model."""


class MissingColumnError(UserCodeError):
    """A step names a column that none of its input rows has."""


class InputError(Error):
    """The input is missing, unreadable, malformed or changed while it was read."""


class OutputError(Error):
    """The output cannot be written or committed."""


class ClusterError(Error):
    """The cluster cannot be reached, or cannot run the job."""


class UnknownJob(ClusterError):
    """The cluster has no job with this id."""


class JobCancelled(Error):
    """The job was cancelled, or outlived its deadline or lease."""


BY_NAME: dict[str, type[Error]] = {
    error.__name__: error
    for error in (
        UserCodeError,
        MissingColumnError,
        InputError,
        OutputError,
        ClusterError,
        JobCancelled,
    )
}
