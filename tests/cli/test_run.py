import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import dask
import psutil
import pytest

import mr_dag as mr
from tests.cluster.processes import running, until

NUMBERS = """
import mr_dag as mr

def parse(line):
    mr.Counter("seen").add()
    return int(line)

def job(file):
    print("building")
    return mr.read_text(file).map(parse).write_text("out")
"""
STALLS = """
import pathlib, time
import mr_dag as mr

started = pathlib.Path("started").resolve()

def stall(item):
    started.touch()
    time.sleep(600)

job = mr.from_items([1]).map(stall).write_text("out")
"""


@pytest.fixture
def numbers(folder):
    """The arguments of a job whose second record is bad, with names that need quoting."""
    (folder / "my job.py").write_text(NUMBERS)
    (folder / "it's $HOME.txt").write_text("1\ntwo\n3\n")
    return "my job.py", "--param", "file=it's $HOME.txt"


def test_help_imports_nothing_heavy():
    program = """
import sys
from mr_dag.cli.main import main
for command in [[], *([name] for name in main.commands)]:
    main([*command, "--help"], standalone_mode=False)
heavy = {"dask", "distributed", "pyarrow", "numpy", "fsspec", "rich", "jinja2", "msgspec"}
sys.exit(" ".join(heavy & set(sys.modules)) or None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Usage:") == 10


def test_with_no_cluster_and_in_a_pipe_it_runs_and_says_nothing(spawn, output):
    process = spawn("run", "count.py")
    assert process.communicate() == ("", "")
    assert process.returncode == 0
    assert output() == ["a\t3", "b\t2"]


def test_a_terminal_sees_progress_and_a_summary(spawn, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    process = spawn("run", "count.py", "--local", stderr=terminal)
    os.close(terminal)
    seen = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(screen, 4096):
            seen += chunk
    os.close(screen)
    assert process.wait() == 0
    assert b"100%" in seen
    assert b"Wrote 2 records to " in seen


def test_a_warning_and_the_profile_are_printed_off_a_terminal_too(spawn, folder, cluster):
    (folder / "slow.py").write_text(
        "import logging, time, mr_dag as mr\n"
        "def slow(n):\n"
        "    logging.warning('an odd row')\n"
        "    time.sleep(0.1)\n"
        "job = mr.from_items(range(4)).map(slow).map(str).write_text('out')\n"
    )
    process = spawn("run", "slow.py", "--profile", "--scheduler", cluster.address)
    warning, heading, first, *_ = process.communicate()[1].splitlines()
    assert (process.returncode, warning) == (0, "an odd row")
    assert heading.startswith("Profile: ")
    assert first.endswith("slow.py:4 in slow  time.sleep(0.1)")


def test_gutenberg_on_a_cluster_with_a_module_beside_the_job(
    cluster, folder, invoke, output, public_data
):
    (folder / "jobs").mkdir()
    (folder / "jobs" / "letter_runs.py").write_text(
        "import itertools\n"
        "def words(line):\n"
        "    runs = itertools.groupby(line, str.isalpha)\n"
        "    return [(''.join(run), 1) for letters, run in runs if letters]\n"
    )
    (folder / "jobs" / "books.py").write_text(
        "import mr_dag as mr, letter_runs\n"
        "def count(books):\n"
        "    return mr.read_text(books).map_reduce(letter_runs.words, mr.sum).write_text('out')\n"
    )
    books = f"books={public_data}/gutenberg/*.txt"
    done = invoke("run", "jobs/books.py:count", "--param", books, "--scheduler", cluster.address)
    assert (done.exit_code, done.output) == (0, "")
    counts = {word: int(count) for word, count in map(str.split, output())}
    assert (sum(counts.values()), len(counts)) == (623_948, 22_107)
    assert (counts["the"], counts["A"]) == (29_748, 509)


def test_json_is_alone_on_standard_output_and_flags_reach_the_job(invoke, numbers, output):
    flags = "--local --json --job-id nightly --max-bad-records 1 --task-memory 200MB"
    done = invoke("run", *numbers, *flags.split())
    answer = json.loads(done.stdout)
    assert (done.exit_code, done.stderr) == (0, "building\n")
    assert (answer["state"], answer["job_id"]) == ("succeeded", "nightly")
    assert answer["counters"]["seen"] == 2
    assert [skipped["position"] for skipped in answer["skipped"]] == ["line 2"]
    assert answer["files"]
    assert output() == ["1", "3"]


def test_a_bad_record_prints_a_command_that_replays_it(cluster, invoke, spawn, numbers, folder):
    done = invoke("run", *numbers, "--scheduler", cluster.address, "--report", "report.html")
    lines = done.stderr.splitlines()
    assert done.exit_code == 1
    assert len(lines) <= 10
    assert "it's $HOME.txt" in lines[0]
    assert "line 2" in lines[0]
    assert 'my job.py", line 6, in parse' in [line for line in lines if "File " in line][-1]
    assert lines[-1] == "ValueError: invalid literal for int() with base 10: 'two'"
    assert "return int(line)" in (folder / "report.html").read_text()

    (command,) = [line for line in lines if line.startswith("  mr-dag replay")]
    replayed = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (replayed.returncode, replayed.stderr.splitlines()[-1]) == (1, lines[-1])

    arguments = shlex.split(command)[1:]
    debugged, _ = spawn(*arguments, "--pdb").communicate("p line.upper()\nquit\n")
    assert "'TWO'" in debugged

    (folder / "my job.py").write_text(NUMBERS.replace("int(line)", "len(line)"))
    assert invoke(*arguments).exit_code == 0
    assert not (folder / "out").exists()


def test_a_failure_as_json_keeps_escapes_off_the_terminal(invoke, folder):
    (folder / "loud.py").write_text(
        "import mr_dag as mr\n"
        "def loud(item): raise ValueError('\\x1b[2J')\n"
        "job = mr.from_items([1]).map(loud).write_text('out')\n"
    )
    done = invoke("run", "loud.py", "--local", "--json")
    answer = json.loads(done.stdout)
    assert (answer["state"], answer["error"]) == ("failed", "UserCodeError")
    assert answer["replay"] == f"mr-dag replay loud.py {answer['record']}"
    assert done.stderr.endswith("ValueError: \\x1b[2J\n")


def test_exit_codes_tell_the_kinds_of_error_apart(cluster, invoke, folder):
    (folder / "stalls.py").write_text(STALLS)
    late = invoke("run", "stalls.py", "--scheduler", cluster.address, "--deadline", "0.2")
    with dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}), socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        unreachable = invoke("run", "count.py", "--scheduler", f"tcp://127.0.0.1:{port}")
    (folder / "out").mkdir(exist_ok=True)
    (folder / "out" / "theirs").touch()
    occupied = invoke("run", "count.py", "--local")
    (folder / "in.txt").unlink()
    missing = invoke("run", "count.py", "--local")
    for done, code, kind in [
        (missing, 3, "InputError"),
        (occupied, 4, "OutputError"),
        (unreachable, 5, "ClusterError"),
        (late, 6, "JobCancelled"),
    ]:
        (line,) = done.stderr.splitlines()
        assert (done.exit_code, line.partition(":")[0]) == (code, kind)


@pytest.mark.parametrize(
    "flags",
    [
        "--max-attempts 0",
        "--max-bad-records many",
        "--task-memory lots",
        "--local --scheduler tcp://127.0.0.1:1",
        "--detach",
        "--report absent/report.html",
    ],
)
def test_a_wrong_flag_is_refused_before_any_work(flags, invoke, folder):
    assert invoke("run", "count.py", *flags.split()).exit_code == 2
    assert not (folder / "out").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_job(number, cluster, spawn, folder):
    (folder / "stalls.py").write_text(STALLS)
    flags = "--scheduler", cluster.address, "--job-id", number.name, "--report", "last.html"
    process = spawn("run", "stalls.py", *flags)
    until(lambda: (folder / "started").exists() or process.poll() is not None)
    process.send_signal(number)
    assert process.communicate() == ("", f"Interrupted: stopped by {number.name}\n")
    assert process.returncode == 128 + number
    assert mr.attach(cluster.client, number.name).status().state == "cancelled"
    assert "stopped by a signal" in (folder / "last.html").read_text()
    assert not (folder / "out").exists()


@pytest.mark.parametrize("flags", [[], ["--local"]], ids=["embedded", "local"])
def test_ctrl_c_leaves_no_output_and_no_process(flags, spawn, folder):
    (folder / "stalls.py").write_text(STALLS)
    process = spawn("run", "stalls.py", *flags, start_new_session=True)
    until(lambda: (folder / "started").exists() or process.poll() is not None)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert process.communicate() == ("", "Interrupted: stopped by SIGINT\n")
    assert process.returncode == 130
    assert not (folder / "out").exists()
    until(lambda: not any(map(running, children)))


def test_a_detached_job_is_listed_shown_and_cancelled(cluster, invoke, folder, monkeypatch):
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.address)
    (folder / "stalls.py").write_text(STALLS)
    job_id = invoke("run", "stalls.py", "--detach", "--name", "[red]slow").stdout.strip()
    until((folder / "started").exists)

    (row,) = [line for line in invoke("jobs").stdout.splitlines() if job_id in line]
    assert row.split()[:3] == [job_id, "[red]slow", "running"]
    assert job_id in [job["id"] for job in json.loads(invoke("jobs", "--json").stdout)]
    assert "1 running" in invoke("status", job_id).stdout

    assert json.loads(invoke("cancel", job_id, "--json").stdout)["state"] == "cancelled"
    assert invoke("status", job_id).exit_code == 0
    assert invoke("status", job_id, "--wait").exit_code == 6
    unknown = invoke("cancel", "no-such-job")
    assert (unknown.exit_code, "no-such-job" in unknown.stderr) == (2, True)


def test_status_waits_for_a_detached_job(cluster, invoke, output, folder):
    where = "--scheduler", cluster.address
    job_id = json.loads(invoke("run", "count.py", "--detach", "--json", *where).stdout)["job_id"]
    done = invoke("status", job_id, "--wait", "--json", "--report", "report.html", *where)
    assert (done.exit_code, json.loads(done.stdout)["state"]) == (0, "succeeded")
    assert output() == ["a\t3", "b\t2"]
    assert job_id in (folder / "report.html").read_text()


def test_explain_and_check_write_nothing(invoke, folder):
    assert "words" in invoke("explain", "count.py").stdout
    assert "words" in json.loads(invoke("explain", "count.py", "--json").stdout)["plan"]
    assert (invoke("check", "count.py").exit_code, (folder / "out").exists()) == (0, False)

    source = (folder / "count.py").read_text()
    (folder / "dice.py").write_text("import random" + source.replace(", 1", ", random.random()"))
    done = invoke("check", "dice.py")
    assert (done.exit_code, "words" in done.stderr) == (1, True)


def test_streaming_takes_hadoops_options_beside_ours(invoke, output):
    hadoop = [
        "-input",
        "in.txt",
        "-output",
        "out",
        "-mapper",
        "tr ' ' '\\n'",
        "-reducer",
        "uniq -c",
    ]
    done = invoke("streaming", "--local", *hadoop, "--json")
    assert json.loads(done.stdout)["state"] == "succeeded"
    assert [line.split() for line in output()] == [["2", "b"], ["3", "a"]]

    refused = invoke("streaming", *hadoop, "-libjars", "x.jar")
    assert (refused.exit_code, "-libjars" in refused.stderr) == (2, True)


def test_a_job_that_cannot_start_replaces_the_last_report(invoke, folder):
    command = "run", "count.py", "--local", "--report", "last.html"
    assert invoke(*command).exit_code == 0
    (folder / "in.txt").unlink()
    assert invoke(*command).exit_code == 3
    assert "InputError: No input file matches" in (folder / "last.html").read_text()


@pytest.mark.parametrize(
    "code",
    [
        "log = open('log.txt', 'w'); log.write('begun')",
        pytest.param(
            "class Kept: log = open('log.txt', 'w'); log.write('begun')", marks=pytest.mark.slow
        ),
        "import csv; csv.log = open('log.txt', 'w'); csv.log.write('begun')",
    ],
)
def test_a_file_that_the_job_file_leaves_open_is_flushed(code, spawn, folder):
    with open(folder / "count.py", "a") as file:
        file.write(code)
    assert spawn("run", "count.py", "--local").wait() == 0
    assert (folder / "log.txt").read_text() == "begun"


def test_several_outputs_are_named_in_the_json_and_on_the_page(folder, invoke, output):
    (folder / "two.py").write_text("""if True:
        import mr_dag as mr
        numbers = mr.from_items(range(3), 1)
        job = mr.together(every=numbers.write_text("a"), some=numbers.filter(bool).write_text("b"))
    """)
    assert invoke("check", "two.py").exit_code == 0
    ran = invoke("run", "two.py", "--local", "--json", "--report", "page.html")
    some = json.loads(ran.stdout)["outputs"]["some"]
    assert (some["output"], some["files"]) == (f"{folder}/b", [f"{folder}/b/part-00000.txt"])
    assert some["counters"]["mr.output.records"] == len(output("b")) == 2
    assert f"<b>some</b> to <code>{folder}/b</code>" in (folder / "page.html").read_text()
