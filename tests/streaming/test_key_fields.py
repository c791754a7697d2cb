"""The ``-k`` specifications, by example and beside Hadoop's own classes."""

import random
import shutil
from collections import defaultdict
from itertools import pairwise

import pytest

from mr_dag.streaming.key_fields import KeyFields, Splitter, parse_specs
from mr_dag.streaming.options import UsageError


def test_a_line_with_too_few_fields_is_all_key():
    assert Splitter("::", 2).pairs(["a::b::c::d", "a::b", ""]) == [
        ("a::b", "c::d"),
        ("a::b", ""),
        ("", ""),
    ]


@pytest.mark.parametrize(
    ("options", "ordered"),
    [
        ("-n", ["-10", "-9.5", "x", ".5", "09", "10z", "9007199254740992", "9007199254740993"]),
        ("-r", ["\xff", "ab", "a", "\0", ""]),
        ("-k2,2nr", ["a:10:0", "b:9:1", "c"]),
        ("-k 2", ["z", "y:a:b", "x:a:c"]),
        ("-k1.2,1.3 -k2,2n -r", ["acc:1", "zbbz:2", "abba:10"]),
    ],
)
def test_order(options, ordered):
    keys = KeyFields(":", parse_specs(options), ())
    assert all(left < right for left, right in pairwise(map(keys.ranked, ordered)))


@pytest.mark.parametrize("options", ["-k0", "-k1,1f", "-u", "-k"])
def test_bad_specifications(options):
    with pytest.raises(UsageError, match=options):
        parse_specs(options)


def test_hadoops_comparator_and_partitioner_agree(monkeypatch):
    """PySpark brings Hadoop's client classes, and a way to call them."""
    gateways = pytest.importorskip("pyspark.java_gateway")
    if not shutil.which("java"):
        pytest.skip("Hadoop needs Java")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    gateway = gateways.launch_gateway()
    try:
        hadoop = gateway.jvm.org.apache.hadoop
        rng = random.Random(3)
        # No two numbers are equal: Hadoop puts 007 before 7, where the next -k decides here.
        words, numbers = ["a", "ab", "B", "abc", "b-"], ["0", "7", "10", "-3", "-20", "2.5", "012"]
        fields = (words, numbers, words)
        texts = [":".join(map(rng.choice, fields)) for _ in range(60)]

        def stored(text):
            return bytes([len(text)]) + text.encode(), 0, len(text) + 1

        for options in ["-r", "-k2,2n", "-k2nr -k1,1", "-k1.2,2.1", "-k3 -k2,2n -r", "-k1,2r"]:
            conf = hadoop.conf.Configuration(False)
            conf.set("mapreduce.map.output.key.field.separator", ":")
            conf.set("mapreduce.partition.keycomparator.options", options)
            conf.set("mapreduce.partition.keypartitioner.options", options)
            comparator = hadoop.mapreduce.lib.partition.KeyFieldBasedComparator()
            partitioner = hadoop.mapreduce.lib.partition.KeyFieldBasedPartitioner()
            comparator.setConf(conf)
            partitioner.setConf(conf)
            keys = KeyFields(":", parse_specs(options), parse_specs(options))
            for left, right in pairwise(sorted(texts, key=keys.ranked)):
                assert comparator.compare(*stored(left), *stored(right)) <= 0, (
                    options,
                    left,
                    right,
                )
            theirs, ours = defaultdict(set), defaultdict(set)
            for text in texts:
                theirs[partitioner.getPartition(text, None, 2**31 - 1)].add(text)
                ours[keys.partition(keys.ranked(text), 2**31 - 1)].add(text)
            assert list(ours.values()) == list(theirs.values()), options
    finally:
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()
