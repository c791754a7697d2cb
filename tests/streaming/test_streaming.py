"""Real programs, run as Hadoop Streaming would run them."""

import gzip
import os
import random
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import mr_dag as mr
from mr_dag.streaming import shipping
from mr_dag.streaming.command import build_job
from mr_dag.streaming.options import UsageError, parse
from tests.cluster.processes import running, until

LIB = "org.apache.hadoop.mapred.lib"
MAPPER = f"""#!{sys.executable} -S
import sys
for line in sys.stdin:
    for word in line.split():
        print(word, 1, sep="\\t")
    print("reporter:counter:Words,Lines,1", file=sys.stderr)
"""
REDUCER = f"""#!{sys.executable} -S
import itertools, sys
for word, pairs in itertools.groupby((line.split("\\t") for line in sys.stdin), lambda p: p[0]):
    print(word, sum(int(pair[1]) for pair in pairs), sep="\\t")
"""


@pytest.fixture
def stream(tmp_path, monkeypatch):
    """Runs a job over files with these contents. Returns its parts; ``result`` has the rest."""
    monkeypatch.chdir(tmp_path)

    def run(files, *argv, local=True):
        Path("in").mkdir()
        for name, data in (files if isinstance(files, dict) else {"a": files}).items():
            Path("in", name).write_bytes(data)
        job = build_job(["-input", "in", "-output", "out", *argv])
        run.result = job.run(local=local, max_attempts=1)
        return [Path(file).read_bytes() for file in run.result.files]

    return run


def settings(*pairs):
    return [word for pair in pairs for word in ("-D", pair)]


@pytest.mark.parametrize(("local", "combiner"), [(True, []), (False, ["-combiner", "./sum.py"])])
def test_word_count_with_shipped_scripts(stream, local, combiner):
    Path("mapper.py").write_text(MAPPER)
    Path("reducer.py").write_text(REDUCER)
    words = random.Random(1).choices([f"w{n}" for n in range(500)], k=60_000)
    text = "".join(" ".join(words[n : n + 10]) + "\n" for n in range(0, len(words), 10))
    parts = stream(
        text.encode(),
        *("-files", "mapper.py,reducer.py#sum.py", "-mapper", "mapper.py", "-reducer", "sum.py"),
        *("-numReduceTasks", "3", *combiner),
        local=local,
    )
    expected = sorted(f"{word}\t{n}".encode() for word, n in Counter(words).items())
    assert len(parts) == 3 and sorted(b"".join(parts).splitlines()) == expected
    assert stream.result.counters["Words.Lines"] == 6000
    assert (stream.result.counters["mr.shuffle.records"] < len(words)) == bool(combiner)


def test_any_bytes_pass_and_sort_as_bytes(stream):
    data = b"\xff\tx\r\n\xc3\xa9\x85\x0c\ty\tz\nno tab\rZ\t\0"
    expected = b"Z\t\0\nno tab\t\n\xc3\xa9\x85\x0c\ty\tz\n\xff\tx\n"
    assert stream(data, "-mapper", "cat", "-reducer", "cat") == [expected]


def test_a_byte_order_mark_is_dropped(stream):
    assert stream(b"\xef\xbb\xbfa\t\xc3\xa9\n", "-mapper", "cat") == [b"a\t\xc3\xa9\n"]


@pytest.mark.parametrize("none", [["-reducer", "NONE"], ["-Dmapred.reduce.tasks=0"]])
def test_map_only_with_the_environment(stream, none):
    mapper = """sh -c 'echo "${mapreduce_map_input_file##*/} $GREETING $my_own"; cat'"""
    options = ["-mapper", mapper, "-cmdenv", "GREETING=a b=$(c)", "-D", "my.own=1", *none]
    parts = stream({"a": b"z\ny\n", "b": b"x\n"}, *options)
    assert b"".join(parts) == b"a a b=$(c) 1\t\nz\t\ny\t\nb a b=$(c) 1\t\nx\t\n"


def test_partition_by_some_key_fields_and_order_by_others(stream):
    rng = random.Random(2)
    rows = [(f"u{rng.randrange(9)}", rng.randrange(-50, 200), n) for n in range(300)]
    parts = stream(
        "".join(f"{user}.{score}.{n}\n" for user, score, n in rows).encode(),
        *settings(
            "stream.map.output.field.separator=.",
            "stream.num.map.output.key.fields=2",
            "map.output.key.field.separator=.",
            "mapreduce.partition.keypartitioner.options=-k1,1",
            f"mapreduce.job.output.key.comparator.class={LIB}.KeyFieldBasedComparator",
            "mapreduce.partition.keycomparator.options=-k1,1r -k2,2n",
            "mapreduce.job.reduces=3",
        ),
        *("-partitioner", f"{LIB}.KeyFieldBasedPartitioner"),
        *("-mapper", "cat", "-combiner", "cat", "-reducer", "cat"),
    )
    rows.sort(key=lambda row: (-int(row[0][1]), row[1]))
    for part in map(bytes.decode, parts):
        users = {line[:2] for line in part.splitlines()}
        assert part == "".join(f"{u}.{score}\t{n}\n" for u, score, n in rows if u in users)
    assert sum(part.count(b"\n") for part in parts) == len(rows) and sum(map(bool, parts)) > 1


def test_separators_and_compression_of_the_output(stream):
    (part,) = stream(
        b"k\ta,b\n",
        *settings(
            "stream.reduce.input.field.separator=,",
            "stream.reduce.output.field.separator=,",
            "stream.num.reduce.output.key.fields=2",
            "mapreduce.output.textoutputformat.separator=→",
            "mapred.output.compress=true",
            "mapred.output.compression.codec=org.apache.hadoop.io.compress.GzipCodec",
        ),
        *("-mapper", "cat", "-reducer", "cat"),
    )
    assert gzip.decompress(part).decode() == "k,a→b\n"


def test_a_reducer_with_no_input_writes_nothing(stream):
    parts = stream(b"a\n", "-mapper", "cat", "-reducer", "wc -l", "-numReduceTasks", "2")
    assert sorted(part.strip() for part in parts) == [b"", b"1"]


def test_full_pipes_and_a_program_that_stops_reading(stream):
    mapper = "sh -c 'seq 50000 >&2; seq 50000; cat'"
    parts = stream(b"x" * 200_000 + b"\n" * 99_999, "-mapper", mapper, "-reducer", "tail -n 1")
    assert parts == [b"x" * 200_000 + b"\t\n"]
    job = build_job(["-input", "out", "-input", "in", "-output", "head", "-mapper", "head -c 1"])
    assert Path(job.run(local=True).files[0]).read_bytes() == b"x\t\nx\t\n"


@pytest.mark.parametrize(
    ("mapper", "message"),
    [
        ("sh -c 'echo the cause >&2; exit 3'", "mapper sh exited with status 3\nthe cause"),
        ("sh -c 'kill -9 $$'", "got signal 9"),
        ("./missing.py", "cannot be started.*-files"),
    ],
)
def test_a_failing_program_fails_the_job(stream, mapper, message):
    with pytest.raises(mr.UserCodeError, match=message):
        stream(b"a\n", "-mapper", mapper)
    assert not os.path.exists("out")


def test_a_cancelled_job_leaves_no_program_and_no_folder(client, tmp_path):
    (tmp_path / "in").write_text("a\n")
    note = tmp_path / "note"
    mapper = f"sh -c 'echo $$ $PWD > {note}.new; mv {note}.new {note}; exec sleep 200'"
    paths = ["-input", str(tmp_path / "in"), "-output", str(tmp_path / "out")]
    handle = build_job([*paths, "-mapper", mapper]).submit(client, backups=False)
    until(note.exists)
    pid, folder = note.read_text().split()
    program = psutil.Process(int(pid))
    handle.cancel()
    with pytest.raises(mr.JobCancelled):
        handle.result()
    until(lambda: not running(program) and not os.path.exists(folder))


def test_an_exit_status_can_be_ignored(stream):
    options = settings("stream.non.zero.exit.is.failure=false")
    assert stream(b"a\n", "-mapper", "grep \\d", *options) == [b""]


def test_a_shipped_folder(stream):
    Path("data/deep").mkdir(parents=True)
    Path("data/deep/file").write_text("k\tv")
    assert stream(b"a\n", "-file", "data", "-mapper", "cat data/deep/file") == [b"k\tv\n"]


def test_input_lists_and_braces():
    options = parse(["-input", "a,b/{1,2}/{x,y}*", "-input", "c", "-output", "o", "-mapper", "m"])
    assert options.inputs == ["a", "b/1/x*", "b/1/y*", "b/2/x*", "b/2/y*", "c"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["-archives", "a.zip"], "-archives is not implemented"),
        (["-io", "typedbytes"], "-io typedbytes is not implemented"),
        (["-inputformat", "SequenceFileInputFormat"], "SequenceFileInputFormat is not impl"),
        (["-reducer", "aggregate"], "aggregate is not implemented"),
        (["-partitioner", "com.x.Mine"], "com.x.Mine is not implemented"),
        (["-D", "mapreduce.job.output.key.comparator.class=x.Y"], "x.Y is not implemented"),
        (["-D", "stream.map.input=rawbytes"], "stream.map.input is not implemented"),
        (["-D", "mapred.output.compress=true"], "DefaultCodec is not implemented"),
        (["-numReduceTasks", "-1"], "whole number"),
        (["-mapper", "cat"], "given twice"),
        (["-reducer"], "needs a value"),
        (["-reducer", "sh -c 'x"], "No closing quotation"),
        (["-cmdenv", "X"], "name=value"),
        (["second.txt"], "quote patterns"),
        (["-files", "missing.py"], "does not exist"),
        (["-files", f"{__file__}#../x"], "not a plain file name"),
        (["-files", __file__], "limited to"),
    ],
)
def test_what_is_wrong_or_not_implemented_is_refused_by_name(argv, message, monkeypatch):
    monkeypatch.setattr(shipping, "MAX_SHIPPED", 100)
    with pytest.raises(UsageError, match=message):
        build_job(["-input", "in", "-output", "out", "-mapper", "cat", *argv])
