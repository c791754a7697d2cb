"""Run one record, or one key, of a job in this process."""

import pdb

from msgspec.structs import replace

from mr_dag.api.actions import finish
from mr_dag.api.handle import JobHandle
from mr_dag.api.options import Options
from mr_dag.api.submit import Action, spec_of, start
from mr_dag.errors import Error, InputError
from mr_dag.local import LocalRunner
from mr_dag.operators.source_sink import CollectOutput
from mr_dag.protocol.record_id import RecordId
from mr_dag.task.context import REPLAYED
from mr_dag.task.program import Program


def replay(job: Action, record: str, debug: bool) -> None:
    """The stages before it run in full, since a key's values come from all of the input."""
    target = RecordId.parse(record)
    runner = LocalRunner()
    action = Action(tuple(each._replace(output=CollectOutput()) for each in job.targets), job.label)
    plan = action.plan(runner, target.slots, bool(target.cached))
    if target.input_digest not in ("", plan.input_digest):
        raise InputError(
            f"The input has changed since the job failed on record={record!r}: a file was added, "
            "removed or modified, or the job has other paths or parameters. To run the record "
            f"that is at that position now, pass {str(target._replace(input_digest=''))!r}."
        )
    del plan.stages[target.stage + 1 :], plan.builders[target.stage + 1 :]
    plan.results = [min(target.stage, len(plan.stages) - 1)]
    # Records that the job skipped on its way here must be skipped again.
    options = Options(local=True, max_attempts=1, max_bad_records=1 << 62, progress=False)
    spec = spec_of(action, plan, options, None)
    # Sizes differ here, where every field is read, so the master must not choose anew.
    stages = (
        replace(stage, adaptation=None, layout=target.layouts.get(number))
        for number, stage in enumerate(spec.stages)
    )
    spec = replace(spec, stages=tuple(stages))
    program = Program(
        tuple(plan.stages),
        plan.slots,
        max_bad_records=options.max_bad_records,
        replay=target,
        input_digest=plan.input_digest,
    )
    start(spec, program, plan, runner)
    try:
        result = finish(JobHandle(runner, spec.id), options)
    except Error as error:
        if debug and error.__cause__:
            pdb.post_mortem(error.__cause__.__traceback__)
        raise
    if REPLAYED not in result.counters:
        raise InputError(f"The job has no record {record}. Its input or its steps have changed.")
