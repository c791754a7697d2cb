"""What a job that succeeded gives back."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mr_dag.protocol.profiles import Profile
    from mr_dag.protocol.reports import Skipped
    from mr_dag.protocol.status import AttemptStatus, JobStatus


@dataclass(frozen=True)
class OutputResult:
    """One output of ``mr.together``."""

    #: Its path or URL.
    output: str
    files: list[str] = field(repr=False)
    #: The job's, but ``mr.output.records``, ``bytes`` and ``files`` are this output's alone.
    counters: dict[str, int | float] = field(repr=False)


@dataclass(frozen=True)
class Result:
    job_id: str
    #: The output's path or URL. It is empty for ``mr.together``, which fills ``outputs``.
    output: str
    files: list[str] = field(repr=False)
    counters: dict[str, int | float] = field(repr=False)
    skipped: "list[Skipped]" = field(repr=False)
    status: "JobStatus" = field(repr=False)
    outputs: dict[str, OutputResult] = field(default_factory=dict, repr=False)

    @property
    def attempts(self) -> list[AttemptStatus]:
        return list(self.status.attempts)

    @property
    def advice(self) -> list[str]:
        """One line for each thing that would make the job faster, or that looks like a mistake."""
        from mr_dag.status.advice import advise

        return advise(self.status)

    @property
    def profile(self) -> Profile | None:
        """With ``profile=True``, where the tasks' time went. It prints as a table."""
        from mr_dag.status.profile import PrintableProfile

        found = self.status.profile
        return found and PrintableProfile(found.seconds, found.lines, found.own)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the job's status page as one HTML file."""
        from mr_dag.status import report_file

        report_file.save(self.status, path)

    def _repr_html_(self) -> str:
        from mr_dag.status.notebook import job_html

        return job_html(self.status)
