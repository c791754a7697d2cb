from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Failure
from tests.master.script import Script, maps

IO = Failure("io", "OutputError", "storage is down")
REFUSED = Failure("fatal", "OutputError", "refused")


def started(tasks=1):
    s = Script("a b")
    s.submit(maps(tasks, durable=True), commits=True, backups=False)
    return s


def kinds(s):
    return [action.kind for action in s.given(m.CommitAction)]


def test_checkpoints_follow_changes_and_a_commit_waits_for_the_last():
    s = started(2)
    s.wait(5)
    assert kinds(s) == []
    s.win()
    s.win()
    assert kinds(s) == ["checkpoint"]
    s.end_commit_action()
    assert kinds(s) == ["checkpoint", "commit"]


def test_a_failed_checkpoint_is_tried_again_but_a_refused_one_ends_the_job():
    s = started(2)
    s.win()
    s.wait(3)
    s.end_commit_action(IO)
    s.wait(3)
    (kill,) = s.end_commit_action(REFUSED)
    s.fail(kill, "killed")
    assert (kinds(s), s.status().failure) == (["checkpoint", "checkpoint", "abort"], REFUSED)


def test_a_commit_moves_to_another_worker():
    s = started()
    s.win()
    (first,) = s.commits()
    (second,) = s.leave(first.worker)
    assert second.worker != first.worker
    assert s.tell(m.CommitActionEnded, "j", first.number, REFUSED) == []
    s.end_commit_action()
    assert s.status().state == "succeeded"


def test_a_commit_that_keeps_failing_is_aborted():
    s = started()
    s.win()
    for _ in range(4):
        s.end_commit_action(IO)
        s.wait(2)
    s.end_commit_action()
    assert (kinds(s), s.status().failure) == (["commit"] * 4 + ["abort"], IO)
    assert {action.worker for action in s.commits()[:2]} == {"a", "b"}


def test_a_refused_commit_is_not_tried_again():
    s = started()
    s.win()
    s.end_commit_action(REFUSED)
    assert (kinds(s), s.status().state) == (["commit", "abort"], "aborting")


def test_a_cancel_cannot_undo_a_commit_under_way():
    s = started()
    s.win()
    assert s.tell(m.JobCancelRequested, "j") == []
    s.end_commit_action()
    assert s.status().state == "succeeded"


def test_an_abort_waits_for_killed_attempts_but_not_for_ever():
    s = started(2)
    first, _ = s.tell(m.JobCancelRequested, "j")
    assert s.fail(first, "killed") == []
    s.wait(2)
    assert kinds(s) == ["abort"]
    assert s.end_commit_action() == [m.JobEnded("j"), m.DropScratch("j", 1)]
    assert s.status().state == "cancelled"


def test_a_job_can_be_cancelled_with_no_worker_to_clean_up():
    s = Script()
    s.submit(maps(1), commits=True)
    s.tell(m.JobCancelRequested, "j")
    s.wait(6)
    assert s.status().state == "cancelled"


def cancelled_after_losing_the_committer():
    s = Script("a")
    s.submit(maps(1, durable=True), commits=True)
    s.win()
    s.leave("a")
    s.tell(m.JobCancelRequested, "j")
    s.wait(30)
    assert not s.status().done
    s.join("b")
    assert kinds(s) == ["commit", "abort"]
    return s


def test_a_cancelled_job_whose_commit_went_through_has_succeeded():
    s = cancelled_after_losing_the_committer()
    s.end_commit_action(files=(m.PublishedOutput(("part-0",)),))
    assert (s.status().state, s.status().failure) == ("succeeded", None)
    assert s.master.outcome("j").files == ("part-0",)


def test_a_cancelled_job_whose_commit_is_undone_is_cancelled():
    s = cancelled_after_losing_the_committer()
    s.end_commit_action()
    assert s.status().state == "cancelled"


def test_a_commit_that_cannot_be_undone_is_reported():
    s = cancelled_after_losing_the_committer()
    s.end_commit_action(REFUSED)
    assert "may be published" in s.status().failure.message
