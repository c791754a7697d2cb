"""Learn from a job's output folders whether it has committed, when no cluster remembers it."""

from collections.abc import Mapping
from typing import Any

from mr_dag.api.job import Job
from mr_dag.output.filesystems.select import filesystem_at
from mr_dag.output.folder import commit_log
from mr_dag.output.folder.destination import Folder


def output_folders(job: Job) -> list[str]:
    """All the job's outputs, if each is a folder with no ``storage_options``; otherwise none."""
    folders = [each for each in job.destinations.values() if isinstance(each, Folder)]
    paths = [folder.address() for folder in folders if not folder.storage_options]
    return paths if len(paths) == len(job.destinations) else []


def committed_jobs(folder: str, storage_options: Mapping[str, Any] | None) -> dict[str, str]:
    """The fingerprint of each job whose output is in the folder, by the job's id."""
    manifest = commit_log.published(filesystem_at(folder, storage_options))
    return {id: job.fingerprint for id, job in manifest.jobs.items()} if manifest else {}
