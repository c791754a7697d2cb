"""Build a job from Hadoop Streaming's command line."""

from collections.abc import Sequence

import mr_dag as mr
from mr_dag.streaming.key_fields import KeyFields, KeySpec, Splitter, parse_specs
from mr_dag.streaming.options import BYTES, REDUCES, StreamingOptions, UsageError, class_name, parse
from mr_dag.streaming.program import Executable, split_command, variables
from mr_dag.streaming.shipping import read_shipped
from mr_dag.streaming.steps import StreamingMapper, StreamingReducer

_CODECS = {"GzipCodec": "gzip", "BZip2Codec": "bz2", "ZStandardCodec": "zstd"}


def build_job(argv: Sequence[str]) -> mr.Job:
    """The job for these options. Raises ``UsageError``, and reads the files of ``-files``."""
    options = parse(argv)
    given = options.single
    reduces = 0 if given.get("-reducer") == "NONE" else options.number(REDUCES, least=0)
    shipped = mr.broadcast(read_shipped(options.files))
    environment = variables({**options.settings, REDUCES: str(reduces)}) | options.environment
    check_exit = options.flag("stream.non.zero.exit.is.failure")

    def program(flag: str) -> Executable:
        words = split_command(flag, given[flag])
        return Executable(flag[1:], words, shipped, environment, check_exit)

    splitter = _splitter(options, "map")
    lines = mr.read_text(options.inputs, encoding=BYTES, keyed=True)
    pairs = lines.map_partitions(StreamingMapper(program("-mapper"), splitter).mapper)
    if reduces:
        keys, separator = _keys(options), options.separator("stream.reduce.input.field.separator")
        if "-combiner" in given:
            # Its output is split where its input was joined, so that the keys stay the same.
            same = Splitter(separator, splitter.fields if separator == splitter.separator else 1)
            combine = StreamingReducer(program("-combiner"), keys, separator, same)
            pairs = pairs.map_partitions(combine.combiner)
        by_fields = keys.partition if keys.partition_by else None
        pairs = pairs.map_reduce(keys.emit, keys.collect, partitioner=by_fields, partitions=reduces)
        if class_name(given.get("-reducer", "IdentityReducer")) != "IdentityReducer":
            output = _splitter(options, "reduce")
            reduce = StreamingReducer(program("-reducer"), keys, separator, output)
            pairs = pairs.map_partitions(reduce.reducer)
    join = options.separator("mapreduce.output.textoutputformat.separator").join
    return pairs.map(join).write_text(
        given["-output"], encoding=BYTES, compression=_compression(options)
    )


def _splitter(options: StreamingOptions, phase: str) -> Splitter:
    return Splitter(
        options.separator(f"stream.{phase}.output.field.separator"),
        options.number(f"stream.num.{phase}.output.key.fields", least=1),
    )


def _keys(options: StreamingOptions) -> KeyFields:
    order: tuple[KeySpec, ...] = ()
    if comparator := options.text("mapreduce.job.output.key.comparator.class"):
        if class_name(comparator) != "KeyFieldBasedComparator":
            raise UsageError(f"the comparator {comparator} is not implemented")
        order = parse_specs(options.text("mapreduce.partition.keycomparator.options"))
    partition_by: tuple[KeySpec, ...] = ()
    partitioner = options.single.get("-partitioner", "HashPartitioner")
    if class_name(partitioner) == "KeyFieldBasedPartitioner":
        partition_by = parse_specs(options.text("mapreduce.partition.keypartitioner.options"))
        if fields := options.number("num.key.fields.for.partition", least=0):
            partition_by = (KeySpec(last_field=fields),)
    elif class_name(partitioner) != "HashPartitioner":
        raise UsageError(f"-partitioner {partitioner} is not implemented")
    separator = options.separator("mapreduce.map.output.key.field.separator")
    return KeyFields(separator, order, partition_by)


def _compression(options: StreamingOptions) -> str | None:
    if not options.flag("mapreduce.output.fileoutputformat.compress"):
        return None
    codec = options.text("mapreduce.output.fileoutputformat.compress.codec")
    if class_name(codec) not in _CODECS:
        raise UsageError(f"the output codec {codec} is not implemented; {', '.join(_CODECS)} are")
    return _CODECS[class_name(codec)]
