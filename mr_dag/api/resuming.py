"""Keep a job from resuming work that was done with other versions of its side files."""

import os

from mr_dag.errors import UserCodeError
from mr_dag.output.committers import Committers
from mr_dag.plan.stages import Plan
from mr_dag.plan.submission import Runner
from mr_dag.shipping.identity import digest_of, identity_of
from mr_dag.storage.file_versions import agreed_versions, version_of


def valid_checkpoint(committers: Committers, runner: Runner) -> bytes | None:
    """The checkpoint, unless a host has another version of a file that its tasks have read."""
    if not (checkpoint := committers.checkpoint):
        return None
    from mr_dag.master.checkpoint import side_files_of  # It imports most of the master.

    if not (files := committers.without_own(side_files_of(checkpoint))):
        return checkpoint
    versions = agreed_versions(runner.file_versions(list(files)))
    return checkpoint if versions == list(files.values()) else None


def with_named_files(fingerprint: str, names: tuple[str, ...]) -> str:
    """The fingerprint by which an output tells whether the job has committed there already.

    A file that the code names counts even if no task has seen it yet. Empty ones are mere flags.
    """
    paths = map(os.path.expanduser, names)
    versions = [(p, version_of(p)) for p in paths if os.path.isfile(p) and os.path.getsize(p)]
    return digest_of((fingerprint, versions)) if versions else fingerprint


def names_in(plan: Plan) -> tuple[str, ...]:
    """The strings in the job's functions, any of which may name a file that a library opens."""
    stages = (branch for stage in plan.stages for branch in stage.branches)
    try:
        return tuple(identity_of([(stage.steps, stage.output) for stage in stages]).names)
    except UserCodeError:  # Such a job equals no other, and so is never resumed.
        return ()
