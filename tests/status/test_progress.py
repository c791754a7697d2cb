import io
import subprocess
import sys

from mr_dag.status import progress, terminal
from tests.status.statuses import SHOWN, job, marked_up, stage


class Terminal(io.StringIO):
    def isatty(self):
        return True


def running(seconds):
    busy = stage(running=2, completed=1, fraction=0.4, seconds_left=12)
    return job("running", seconds, stages=(busy,))


def test_a_display_that_is_off_imports_nothing_heavy():
    program = """
import sys
from mr_dag.status import advice, progress
for enabled in (None, False):
    with progress.display(enabled) as update:
        update(None)
print(*sorted({"rich", "jinja2", "IPython", "tornado", "numpy"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert (done.stdout.strip(), done.stderr) == (b"", b"")


def test_a_terminal_gets_bars_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with progress.display(None) as update:
        update(running(3))
        assert "1/4" in screen.getvalue()
        assert "2 running, 12 s left" in screen.getvalue()
    assert screen.getvalue().endswith("\x1b[?25h")


def test_a_log_gets_a_line_now_and_then_and_at_the_end(capsys):
    with progress.display(True) as update:
        for second in range(15):
            update(running(second))
        update(job(seconds=15))
    assert capsys.readouterr().err.splitlines() == [
        "count: running, 0.0 s: map 1/4",
        "count: running, 10 s: map 1/4",
        "count: succeeded, 15 s: map 4/4, reduce 2/2",
    ]


def test_markup_and_escapes_stay_text_in_a_terminal(capsys):
    terminal.show(terminal.details(marked_up(), None))
    terminal.show(terminal.job_table([marked_up()]))
    printed = capsys.readouterr().out
    for place in ("name", "output", "stage", "counter", "message", "traceback", "reason"):
        assert f"{place} {SHOWN}" in printed
    assert "\x1b" not in printed
