"""What the master keeps of tasks' warnings and profiles."""

import logging

from mr_dag.protocol import events as m
from mr_dag.protocol.logs import MOST_FROM_A_JOB, LogEntry
from mr_dag.protocol.profiles import Line, Profile
from tests.master.script import Script, maps, reduces

LINE = Line("job.py", 3, "parse", "return costly(row)")
PROFILE = Profile(3.0, ((LINE, 2.0),), {"reading input": 1.0})


def entry(line, level=logging.WARNING):
    return LogEntry(0.0, level, "shop", "job.py", line, "parse", "odd")


def test_warnings_are_bounded_and_leave_room_for_errors():
    script = Script("a")
    script.submit(maps(1, durable=True))
    for line in range(1000):
        script.tell(m.Logged, "j", 1, entry(line))
    script.tell(m.Logged, "j", 0, entry(2000, logging.ERROR))  # from an earlier epoch
    script.tell(m.Logged, "j", 1, entry(2001, logging.ERROR))
    notice, error = script.master.logs("j", MOST_FROM_A_JOB)
    assert notice.message.startswith("The job's further warnings")
    assert error == entry(2001, logging.ERROR)
    assert script.status().logged == MOST_FROM_A_JOB + 2


def test_a_task_counts_once_in_the_profile_and_not_in_the_checkpoint():
    script = Script("a", restart_wait=0.5)
    script.submit(maps(1), reduces(1))
    first = script.running[0]
    script.win(first, profile=PROFILE)
    script.win(first, profile=PROFILE)
    script.leave("a")
    script.join("b")
    script.wait(1)
    assert script.launched(0) == [0, 0]
    script.finish(0, profile=PROFILE)
    assert script.status().profile == PROFILE
    assert LINE.source.encode() not in script.master.checkpoint("j")


def test_the_profile_keeps_its_costliest_lines_among_many():
    script = Script("a")
    script.submit(maps(30, durable=True))
    for task in range(30):
        cheap = [(Line(f"{task}.py", number, "f", ""), 0.01) for number in range(100)]
        script.win(profile=Profile(3.0, ((LINE, 2.0), *cheap), {}))
    profile = script.status().profile
    assert (profile.seconds, profile.lines[0], len(profile.lines)) == (90.0, (LINE, 60.0), 20)
