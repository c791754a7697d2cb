"""A stage of several branches: each dependency concerns only the tasks that it serves."""

from msgspec.structs import replace

from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Progress
from mr_dag.protocol.specs import BranchSpec
from tests.master.script import Script, maps, reduces


def union(sizes, *needs):
    stage = reduces(sum(sizes), *needs) if needs else maps(sum(sizes), durable=True)
    return replace(stage, branches=tuple(BranchSpec(stage.phase, size) for size in sizes))


def with_one_task_left():
    """Task 1, which reads stage 1, is still running. Task 0 has read stage 0, and is done."""
    s = Script("a b")
    s.submit(maps(1), maps(1), union([1, 1], (0, "shuffle", 0), (1, "narrow", 1)), backups=False)
    for launch in list(s.running):
        s.win(launch, output_bytes=1)
    s.win(next(launch for launch in s.running if launch.attempt.task == 0))
    return s


def test_lost_output_is_not_made_again_for_a_finished_branch():
    s = with_one_task_left()
    s.leave(s.master.outputs("j", 0)[0].scratch_id)
    s.wait(12)
    s.finish()
    assert (s.launched(0), s.status().state) == ([0], "succeeded")


def test_a_changed_output_takes_only_its_own_branch_with_it():
    s = with_one_task_left()
    s.fail(cause="fetch", missing=s.master.outputs("j", 1)[0])
    s.finish(digest=1)
    assert (s.launched(1), sorted(s.launched(2))) == ([0, 0], [0, 1, 1])


def test_a_later_branch_reads_its_own_partitions():
    s = Script("a b")
    s.submit(maps(4), union([3, 2], (0, "shuffle", 1)), backups=False)
    s.finish()
    reads = {each.attempt.task: each.reads[0] for each in s.given(m.Launch) if each.reads}
    assert {task: read.partitions for task, read in reads.items()} == {3: (0, 1), 4: (1, 2)}


def test_a_slow_branch_is_judged_by_its_own_pace():
    def backups(sizes):
        s = Script("a b c d e")
        s.submit(union(sizes))
        for launch in sorted(s.running, key=lambda launch: launch.attempt)[:4]:
            s.win(launch, seconds=1.0 if launch.attempt.task < 3 else 20.0)
        start = s.now
        s.wait(10, lambda _: Progress(int(5 * (s.now - start)), 100))
        return len(s.launched(0)) - 5

    assert (backups([5]), backups([3, 2])) == (1, 0)


def test_a_coalescing_task_keeps_its_maps_when_one_gives_other_output():
    s = Script("a b c d")
    s.submit(maps(4), reduces(2, (0, "coalesce")), backups=False)
    for launch in list(s.running):
        s.win(launch, output_bytes=900 if launch.attempt.task == 0 else 100)
    s.win(next(launch for launch in s.running if launch.attempt.task == 1))
    (lost,) = (output for output in s.master.outputs("j", 0) if output.attempt.task == 0)
    s.fail(cause="fetch", missing=lost)
    s.finish(digest=1, output_bytes=1)
    launches = [launch for launch in s.given(m.Launch) if launch.attempt.stage == 1]
    ranges = sorted(launch.reads[0].maps for launch in launches)
    assert (ranges, s.status().state) == ([(0, 1), (0, 1), (1, 4), (1, 4)], "succeeded")
