"""Before any work: refuse a table that the job cannot write, or claim it."""

from contextlib import suppress
from dataclasses import replace

from mr_dag.errors import OutputError
from mr_dag.output import side_files
from mr_dag.output.base import Committer, SetupRequest
from mr_dag.output.filesystems.posix import PosixOutputFileSystem
from mr_dag.output.folder import commit_log, journal
from mr_dag.output.folder.setup import check_shared
from mr_dag.output.reruns import is_done_reading_itself
from mr_dag.protocol.status import Outcome
from mr_dag.tables.base import JobRecord, Snapshot, reported
from mr_dag.tables.claims import TableClaim
from mr_dag.tables.committer import TableCommitter
from mr_dag.tables.definitions import check_arguments, new_definition
from mr_dag.tables.destination import TableDestination
from mr_dag.tables.modes import appended_earlier, check_mode
from mr_dag.tables.reader import versions_read
from mr_dag.tables.records import details_of, digest, files_of, key_of


def set_up_job(destination: TableDestination, request: SetupRequest) -> Committer:
    with reported(OutputError, "write", destination.table):
        snapshot = destination.table.latest()
        destination = replace(destination, table=snapshot.table)
        earlier = snapshot.record(key_of(request.job_id))
        read = versions_read(request.inputs, snapshot.uuid)
        own = JobRecord(
            max(request.epoch, earlier.epoch + 1 if earlier else 0),
            digest(request.submitted_as or request.job_id),
            _tag(request, snapshot, earlier),
            appended=0,
        )
        has_seen = bool(versions_read(request.read_for(destination), snapshot.uuid))
        done = earlier is not None and _is_done(destination, request, earlier, own, has_seen)
        definition = snapshot.definition
        if not done:
            snapshot.check_writable(destination.mode)
            check_mode(destination, snapshot)
            if definition is None and destination.format.schema is not None:
                definition = new_definition(destination, destination.format.schema)
            if definition:
                check_arguments(destination, definition)
            elif destination.mode == "overwrite_partitions" and not destination.partition_by:
                raise OutputError('mode="overwrite_partitions" needs partition_by for a new table')
            if destination.appends:
                appended_earlier(destination, snapshot, earlier)
        claim = TableClaim(snapshot.folder, snapshot.storage_options, request.job_id)
        # Files that were staged for other columns or partitions cannot be resumed.
        shape = definition and (definition.schema.serialize().to_pybytes(), definition.partitioning)
        claim.take(request, f"{request.fingerprint}-{digest(shape, own.tag)}", own.epoch)
        committer = TableCommitter(
            destination,
            claim,
            own._replace(epoch=claim.own.epoch),
            definition,
            snapshot.uuid,
            base=read[0] if read else snapshot.version,
            reads_table=bool(read),
        )
        if earlier and done:
            claim.release()  # With it goes what an epoch that was killed has left.
            committer.committed = _outcome(snapshot, earlier)
        else:
            _resume(committer, request)
        return committer


def _tag(request: SetupRequest, snapshot: Snapshot, earlier: JobRecord | None) -> int:
    """That of the earlier commit only if its code, input and side files were the same."""
    tag = digest(request.job_id, request.fingerprint)
    if earlier is None or earlier.tag | 1 != tag | 1:
        return tag
    read = details_of(snapshot, earlier).get("side_files", "")
    return earlier.tag if side_files.unchanged(read, request.cluster) else earlier.tag ^ 1


def _is_done(
    destination: TableDestination,
    request: SetupRequest,
    earlier: JobRecord,
    own: JobRecord,
    reads_table: bool,
) -> bool:
    if earlier.tag == own.tag:
        return True
    replaces_rows = destination.appends and bool(earlier.appended)
    return reads_table and is_done_reading_itself(
        destination, request, earlier.job == own.job, replaces_rows
    )


def _resume(committer: TableCommitter, request: SetupRequest) -> None:
    fs, claim = committer.claim.filesystem(), committer.claim.own
    if claim.staging_dir != claim.token:
        committer.checkpoint = journal.load(fs, claim.staging_dir)
    try:
        if isinstance(fs, PosixOutputFileSystem):
            check_shared(fs, claim, request)
    except BaseException:
        if committer.checkpoint is None:
            with suppress(OSError):
                committer.claim.release()
        raise


def _outcome(snapshot: Snapshot, record: JobRecord) -> Outcome:
    files = tuple(file.url for file in files_of(snapshot, record))
    return Outcome(details_of(snapshot, record).get("counters", {}), (), files=files)


def earlier_slots(destination: TableDestination, job_id: str) -> int | None:
    # ``set_up_job`` follows, and reports a table that cannot be read.
    with suppress(Exception):
        snapshot = destination.table.latest()
        fs = TableClaim(snapshot.folder, snapshot.storage_options, job_id).filesystem()
        if claim := commit_log.read(fs)[0].claims.get(job_id):
            return claim.slots
        if record := snapshot.record(key_of(job_id)):
            return details_of(snapshot, record).get("slots")
    return None
