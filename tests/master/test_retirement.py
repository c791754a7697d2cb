from mr_dag.protocol import events as m
from tests.master.script import Script, maps, reduces


def retiring(workers="a b", notice=5.0):
    """``a`` has made one map output and is making another."""
    script = Script(workers)
    script.submit(maps(8), reduces(1), backups=False)
    script.win(script.at("a"), digest=7)
    script.tell(m.WorkerRetiring, "a", notice)
    script.wait(0.25)
    return script


def obey(script):
    for order in script.given(m.CopyOutputs):
        script.tell(m.OutputsCopied, order.worker, order.outputs)


def outcomes(script):
    return sorted(a.outcome for a in script.status().attempts if a.worker == "a")


def test_a_worker_finishes_its_attempts_and_leaves_once_its_output_is_copied():
    script = retiring()
    obey(script)
    assert not script.master.may_leave("a")
    script.win(script.at("a"))
    script.wait(0.25)
    assert [launch.worker for launch in script.running] == ["b"]
    assert not script.master.may_leave("a")
    obey(script)
    assert script.master.may_leave("a")
    script.leave("a")
    assert script.master.scratch_workers("a") == ["b"]
    script.wait(11)
    script.finish()
    assert (script.status().state, len(script.launched(0))) == ("succeeded", 8)
    assert outcomes(script) == ["won", "won"]
    assert [o.scratch_id for o in script.master.outputs("j", 0) if o.digest == 7] == ["a", "b"]


def test_work_that_the_notice_cuts_short_is_retired_and_not_lost():
    script = retiring(notice=1.0)
    script.wait(1)
    assert script.master.may_leave("a")
    script.leave("a")
    script.wait(11)
    assert outcomes(script) == ["retired", "retired"]


def test_nothing_is_copied_while_another_worker_serves_the_folder():
    script = retiring("a a2 b")
    script.win(script.at("a"))
    assert script.master.may_leave("a")
    assert not script.given(m.CopyOutputs)


def test_another_heir_takes_over_from_one_that_fails():
    script = retiring("a b c")
    (order,) = script.given(m.CopyOutputs)
    script.tell(m.OutputsCopied, order.worker, (), order.outputs)
    script.wait(0.25)
    assert {(o.worker, o.outputs) for o in script.given(m.CopyOutputs)} == {
        ("b", order.outputs),
        ("c", order.outputs),
    }


def test_the_last_worker_does_not_wait():
    assert retiring("a").master.may_leave("a")


def test_a_reinstated_worker_gets_work_again():
    script = retiring()
    script.win(script.at("a"))
    script.tell(m.WorkerReinstated, "a")
    assert script.at("a") and not script.master.may_leave("a")
