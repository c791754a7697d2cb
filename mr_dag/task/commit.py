"""What the master orders on a job's destinations: checkpoint, prepare, commit and abort."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mr_dag.errors import OutputError
from mr_dag.nodes import name_of
from mr_dag.protocol.events import CommitKind, Published
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.status import Outcome
from mr_dag.task.failures import blamed, failure_of, storage
from mr_dag.task.program import Program

#: Why it failed, and the files that it published.
CommitResult = tuple[Failure | None, Published]
_PURPOSES = {
    "checkpoint": "write the journal",
    "prepare": "prepare the commit",
    "commit": "commit the output",
    "abort": "remove the staged output",
}
_DETAILS = re.compile(r"mr\.(map|reduce|shuffle|locality)\.")


@dataclass(frozen=True)
class RequireCheck:
    function: Callable[[Any], object]
    #: The name of its output.
    output: str = ""

    def __call__(self, outcome: Outcome) -> None:
        counters = outcome.of(self.output).counters
        with blamed("require function", self.function, lambda: "the job's counters"):
            # A counter that nothing has added to is 0.
            passed = self.function(Counter(counters))
        if not passed:
            shown = {k: v for k, v in counters.items() if not _DETAILS.match(k)}
            gate = f"require={name_of(self.function)}"
            stopped = (
                f"No output was published, since {gate} of {self.output}"
                if self.output
                else f"The output was not published, since {gate}"
            )
            raise OutputError(f"{stopped} is false for the counters {dict(sorted(shown.items()))}")


def run(program: Program, kind: CommitKind, payload: Any) -> CommitResult:
    """``payload`` is what ``Master.commit_payload`` gave for the action."""
    committers = program.committers
    assert committers
    try:
        with storage("OutputError", _PURPOSES[kind]):
            match kind:
                case "checkpoint":
                    committers.save_checkpoint(payload)
                    return None, ()
                case "prepare":
                    _pass_gates(program, payload[0])
                    committers.prepare(*payload)
                    return None, ()
                case "commit":
                    if len(committers.by_name) == 1:  # It has had no prepare.
                        _pass_gates(program, payload)
                    return None, committers.commit(payload)
                case "abort":
                    return None, committers.abort()
    except (Exception, SystemExit) as error:
        return failure_of(error), ()


def _pass_gates(program: Program, outcome: Outcome) -> None:
    for check in program.checks:
        check(outcome)
