"""Master failure (section 3.3 of the paper): save a job's finished work, and resume from it."""

import zlib

import msgspec
from msgspec.structs import replace

from mr_dag.master import adaptation, lineage
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.state import JobState
from mr_dag.protocol.layouts import Layout
from mr_dag.protocol.reports import MapOutput, Success
from mr_dag.protocol.status import Locality

#: Opens every checkpoint. Raise the number when its layout, the layout of map output or the hash
#: of any key changes.
HEADER = b"mr_dag checkpoint 2\n"
#: Version 1 has the same layout, but its maps partitioned some keys by another hash.
_HEADER_V1 = b"mr_dag checkpoint 1\n"


class _Entry(msgspec.Struct, array_like=True, gc=False):
    stage: int
    task: int
    result: Success
    locality: Locality | None
    #: ``None`` if it was lost. The result still tells whether a re-run differs.
    output: MapOutput | None
    #: The counters that MessagePack has no integer for, in hexadecimal.
    large: dict[str, str] | None = None


class _Snapshot(msgspec.Struct):
    fingerprint: str
    shape: list[int]
    entries: list[_Entry]
    #: Those with which its tasks ran.
    side_files: dict[str, str] = {}
    #: By stage, those that the master has chosen so far.
    layouts: dict[int, Layout] = {}


def save(job: JobState) -> bytes:
    entries = [
        _Entry(stage.index, task.index, task.result, task.locality, task.output)
        for stage in job.stages
        for task in stage.counted.values()
        if task.result
    ]
    snapshot = _Snapshot(job.spec.fingerprint, _shape(job), entries, job.side_files)
    snapshot.layouts = {stage.index: stage.layout for stage in job.stages if stage.layout}
    try:
        body = msgspec.msgpack.encode(snapshot)
    except OverflowError:  # Too rare to search every task's counters for at every checkpoint.
        for entry in entries:
            _set_large_aside(entry)
        body = msgspec.msgpack.encode(snapshot)
    return HEADER + zlib.crc32(body).to_bytes(4) + body


def restore(cluster: ClusterState, job: JobState, data: bytes) -> None:
    """Take over finished work. A checkpoint that is damaged or does not fit costs only a re-run."""
    if (snapshot := _decoded(data)) is None:
        return
    if (snapshot.fingerprint, snapshot.shape) != (job.spec.fingerprint, _shape(job)):
        return
    job.side_files = snapshot.side_files
    for index, layout in snapshot.layouts.items():
        adaptation.lay_out(job.stages[index], layout)
    for entry in snapshot.entries:
        stage = job.stages[entry.stage]
        if stage.spec.adaptation and not stage.layout:  # It ran before there were layouts.
            stage.layout = adaptation.planned(stage)
        for name, digits in (entry.large or {}).items():
            entry.result.counters[name] = int(digits, 16)
        lineage.count(stage.tasks[entry.task], entry.result, entry.locality)
        # A version 1 map counts as lost: if its re-run differs, its readers run again too.
        if entry.output and (stage.spec.durable or not data.startswith(_HEADER_V1)):
            lineage.publish(stage.tasks[entry.task], entry.output)
            if not stage.spec.durable and entry.output.scratch_id not in cluster.scratch_ids:
                cluster.awaited.setdefault(entry.output.scratch_id, cluster.now)


def side_files_of(data: bytes) -> dict[str, str]:
    snapshot = _decoded(data)
    return snapshot.side_files if snapshot else {}


def _decoded(data: bytes) -> _Snapshot | None:
    body = data[len(HEADER) + 4 :]
    checksum = zlib.crc32(body).to_bytes(4)
    is_whole = data.startswith((HEADER + checksum, _HEADER_V1 + checksum))
    return msgspec.msgpack.decode(body, type=_Snapshot) if is_whole else None


def _set_large_aside(entry: _Entry) -> None:
    counters = entry.result.counters
    entry.large = {k: hex(n) for k, n in counters.items() if type(n) is int and abs(n) >= 2**63}
    entry.result = replace(entry.result, counters=counters | dict.fromkeys(entry.large, 0))


def _shape(job: JobState) -> list[int]:
    return [stage.spec.tasks for stage in job.stages]
