"""Parse Hadoop Streaming's command line, and refuse by name what is not implemented."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mr_dag.errors import Error

#: Lines are Latin-1 inside the job: any bytes pass unchanged, and sort as Hadoop sorts them.
BYTES = "latin-1"

_SINGLE = ("-output", "-mapper", "-combiner", "-reducer", "-partitioner")
_FORMATS = {"-inputformat": "TextInputFormat", "-outputformat": "TextOutputFormat", "-io": "text"}
_REPEATED = ("-input", "-file", "-files", "-cmdenv", "-D", "-jobconf", "-numReduceTasks")

REDUCES = "mapreduce.job.reduces"
DEFAULTS = {
    REDUCES: "1",
    "stream.map.output.field.separator": "\t",
    "stream.num.map.output.key.fields": "1",
    "stream.reduce.input.field.separator": "\t",
    "stream.reduce.output.field.separator": "\t",
    "stream.num.reduce.output.key.fields": "1",
    "stream.non.zero.exit.is.failure": "true",
    "mapreduce.map.output.key.field.separator": "\t",
    "mapreduce.partition.keypartitioner.options": "",
    "num.key.fields.for.partition": "0",
    "mapreduce.job.output.key.comparator.class": "",
    "mapreduce.partition.keycomparator.options": "",
    "mapreduce.output.textoutputformat.separator": "\t",
    "mapreduce.output.fileoutputformat.compress": "false",
    "mapreduce.output.fileoutputformat.compress.codec": "DefaultCodec",
}
_OLD_NAMES = {
    "mapred.reduce.tasks": REDUCES,
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
}
_HADOOPS_OWN = re.compile(r"(mapreduce|mapred|stream|yarn|dfs|fs|io|textinputformat)\.")
#: These label a job or size its JVMs, and never change its result.
_HARMLESS = re.compile(
    r"mapred(uce)?\.(job\.(name|queuename|queue\.name|priority|maps)|map\.tasks|child\.java\.opts"
    r"|(map|reduce)\.(memory\.mb|java\.opts|cpu\.vcores))"
)


class UsageError(Error):
    """The command line is wrong, or asks for a part of Hadoop that is not implemented."""


@dataclass
class StreamingOptions:
    inputs: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    #: The ``-D`` settings, under their current names and as they were given.
    settings: dict[str, str] = field(default_factory=dict)
    #: The options that are given once, by their flag.
    single: dict[str, str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return self.settings.get(name, DEFAULTS[name])

    def separator(self, name: str) -> str:
        if not self.text(name):
            raise UsageError(f"{name} is empty")
        return os.fsencode(self.text(name)).decode(BYTES)

    def number(self, name: str, least: int) -> int:
        text = self.text(name)
        if not text.isdecimal() or int(text) < least:
            raise UsageError(f"{name} must be a whole number of at least {least}, not {text!r}")
        return int(text)

    def flag(self, name: str) -> bool:
        text = self.text(name).lower()
        if text not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {text!r}")
        return text == "true"


def class_name(name: str) -> str:
    """A class of Hadoop's own without its package. Any other name stays as it is."""
    return name.rpartition(".")[2] if name.startswith("org.apache.hadoop.") else name


def parse(argv: Sequence[str]) -> StreamingOptions:
    options, words, reduces = StreamingOptions(), iter(argv), None
    for flag in words:
        if flag == "-verbose":
            continue
        if flag.startswith("-D") and flag != "-D":
            _set(options, flag[2:])
            continue
        if flag not in (*_SINGLE, *_REPEATED, *_FORMATS):
            if flag.startswith("-"):
                raise UsageError(f"the option {flag.partition('=')[0]} is not implemented")
            raise UsageError(f"{flag!r} follows no option; quote patterns and commands")
        if (value := next(words, None)) is None:
            raise UsageError(f"{flag} needs a value")
        if flag == "-numReduceTasks":
            reduces = value
        else:
            _take(options, flag, value)
    if reduces is not None:
        options.settings[REDUCES] = reduces
    given = {"-input": options.inputs, **options.single}
    for flag in ("-input", "-output", "-mapper"):
        if not given.get(flag):
            raise UsageError(f"{flag} is required")
    return options


def _take(options: StreamingOptions, flag: str, value: str) -> None:
    if flag == "-input":
        options.inputs += [path for item in _commas(value) for path in _expand(item)]
    elif flag in ("-file", "-files"):
        options.files += value.split(",") if flag == "-files" else [value]
    elif flag == "-cmdenv":
        name, text = _pair(flag, value)
        options.environment[name] = text
    elif flag in ("-D", "-jobconf"):
        _set(options, value)
    elif flag in _FORMATS:
        if class_name(value) != _FORMATS[flag]:
            raise UsageError(f"{flag} {value} is not implemented; only {_FORMATS[flag]} is")
    elif flag in options.single:
        raise UsageError(f"{flag} is given twice")
    else:
        options.single[flag] = value


def _commas(paths: str) -> list[str]:
    """Cut at the commas that are outside braces."""
    return re.findall(r"(?:\{[^{}]*\}|[^,])+", paths)


def _expand(pattern: str) -> list[str]:
    """Hadoop's patterns have ``{a,b}`` too."""
    if not (braces := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [path for choice in braces[1].split(",") for path in _expand(before + choice + after)]


def _pair(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise UsageError(f"{flag} takes name=value")
    return name, value


def _set(options: StreamingOptions, text: str) -> None:
    given, value = _pair("-D", text)
    name = _OLD_NAMES.get(given, given)
    if _HADOOPS_OWN.match(name) and name not in DEFAULTS and not _HARMLESS.fullmatch(name):
        raise UsageError(f"the setting {given} is not implemented")
    options.settings[given] = options.settings[name] = value
