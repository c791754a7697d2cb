"""The committers of all of a job's outputs, and the order that lets a retry finish their commits.

Only a folder has a journal, or knows that it has been committed. So users' sinks commit before
the folders and abort after them: while a sink has work left, the journals still name its parts.
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import msgspec

from mr_dag.errors import OutputError
from mr_dag.output.base import Committer, Destination, PartWriter, SetupRequest
from mr_dag.protocol import counters
from mr_dag.protocol.events import Published, PublishedOutput
from mr_dag.protocol.status import Outcome, OutputOutcome


def refuse_overlaps(destinations: Mapping[str, Destination]) -> None:
    for (name, outer), (other, inner) in permutations(destinations.items(), 2):
        if outer.holds(inner):
            raise OutputError(
                f"the output {other} ({inner.location()}) lies in the folder of the output {name} "
                f"({outer.location()}); give each output a folder of its own, side by side"
            )


@dataclass(frozen=True)
class Committers:
    #: In the order of the job's outputs.
    by_name: dict[str, Committer]

    @classmethod
    def set_up(
        cls, destinations: Mapping[str, Destination], request: SetupRequest, append_id: str = ""
    ) -> Committers:
        """Claim every destination, or none.

        To one that appends, the jobs of an ``append_id`` are one job id whose code has changed.
        """
        committers, appending = cls({}), request
        if append_id:
            fingerprint = f"{request.fingerprint}-{request.job_id}"
            appending = replace(
                request, job_id=append_id, fingerprint=fingerprint, submitted_as=request.job_id
            )
        try:
            for name, destination in destinations.items():
                own = replace(appending if destination.appends else request, output=name)
                committers.by_name[name] = destination.set_up_job(own)
        except BaseException:
            # A sink has been given nothing yet, and may hold what an earlier epoch staged.
            for committer in committers._unfinished:
                if committer.checkpoint is None:
                    with suppress(Exception):
                        committer.abort()
            raise
        return committers

    @property
    def _unfinished(self) -> list[Committer]:
        """Those that keep a journal, and have yet to commit."""
        return [c for c in self.by_name.values() if c.has_journal and c.committed is None]

    @property
    def _sinks(self) -> list[Committer]:
        return [c for c in self.by_name.values() if not c.has_journal]

    @property
    def epoch(self) -> int:
        return max(committer.epoch for committer in self.by_name.values())

    @property
    def checkpoint(self) -> bytes | None:
        """A folder with no journal has lost its staged parts. The first journal is the newest."""
        found = [committer.checkpoint for committer in self._unfinished]
        return found[0] if found and all(found) else None

    @property
    def committed(self) -> Outcome | None:
        """What the job made, if an earlier epoch has committed all of it."""
        done = {name: c.committed for name, c in self.by_name.items() if c.committed}
        if not done or self._unfinished:
            return None
        outputs = tuple(
            OutputOutcome(name, files=done[name].files if name in done else ())
            for name in self.by_name
        )
        last = list(done.values())[-1]
        return Outcome(
            counters.of_job(last.counters, self.by_name),
            last.skipped,
            files=tuple(file for output in outputs for file in output.files),
            outputs=outputs,
        )

    def without_own(self, side_files: Mapping[str, str]) -> dict[str, str]:
        """Leave out the job's outputs, or a job that reads one would never count as committed."""
        real = os.path.realpath
        own = tuple(f"{real(p)}/" for each in self.by_name.values() for p in each.local_paths())
        return {p: v for p, v in side_files.items() if not f"{real(p)}/".startswith(own)}

    def open(self, name: str, task: int, attempt: int) -> PartWriter:
        committer = self.by_name[name]
        if earlier := committer.committed:
            size = earlier.counters.get(counters.OUTPUT_BYTES, 0)
            return _CommittedPart(int(size) if task == 0 else 0)
        return committer.open(task, attempt)

    def save_checkpoint(self, checkpoint: bytes) -> None:
        for committer in self._unfinished:
            committer.save_checkpoint(checkpoint)

    def prepare(self, outcome: Outcome, checkpoint: bytes) -> None:
        """Find what would refuse a commit, and record all that a retry needs to finish them."""
        for name, committer in self.by_name.items():
            if committer.committed is None:
                committer.prepare(outcome.of(name))
        self.save_checkpoint(checkpoint)

    def commit(self, outcome: Outcome) -> Published:
        outcome = msgspec.structs.replace(outcome, side_files=self.without_own(outcome.side_files))
        order = sorted(self.by_name, key=lambda name: self.by_name[name].has_journal)
        files = {name: tuple(self.by_name[name].commit(outcome.of(name))) for name in order}
        return tuple(
            PublishedOutput(files[name], tuple(c.advice)) for name, c in self.by_name.items()
        )

    def abort(self) -> Published:
        """Gives the files of a job's only output, if its commit was published all the same."""
        if any(committer.committed for committer in self.by_name.values()):
            return ()  # The rest stays staged for the next retry.
        published = []
        with ExitStack() as stack:  # One that fails must not keep the others from cleaning up.
            for committer in reversed(self._unfinished + self._sinks):
                stack.callback(lambda c: published.append(tuple(c.abort() or ())), committer)
        return (PublishedOutput(published[0]),) if len(published) == 1 and published[0] else ()


@dataclass
class _CommittedPart(PartWriter):
    """Drops the records of an output that is published, when the job runs again for the others."""

    bytes_written: int = 0

    def capture(self, record: Any) -> None:
        return None

    def write(self, captured: list[Any]) -> None:
        pass

    def close(self) -> bytes:
        return b""

    def discard(self) -> None:
        pass
