"""How long a retry waits for another host than the one on which it failed."""

import pytest

from mr_dag.master.exclusion import HELD
from tests.master.script import Script, maps


def failed_beside_another_job(cause):
    script = Script("a b")
    script.submit(maps(1), job="long", backups=False)
    script.submit(maps(1), backups=False)
    script.fail(script.running[1], cause=cause)
    assert len(script.running) == 1
    script.wait(HELD + 0.5)
    return script


def test_a_mapper_that_raises_does_not_wait_for_a_host_that_another_job_holds():
    script = failed_beside_another_job("user")
    for _ in range(3):
        script.fail(script.running[1])
    assert (script.status().state, script.status("long").state) == ("failed", "running")


@pytest.mark.parametrize("cause", ["memory", "crash"])
def test_what_may_be_the_hosts_fault_waits_for_another(cause):
    script = failed_beside_another_job(cause)
    (long,) = script.running
    script.win(long)
    assert [(each.attempt.job, each.worker) for each in script.running] == [("j", long.worker)]
