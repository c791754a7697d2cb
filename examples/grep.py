"""Keep the lines that match a regular expression. There is no shuffle, so their order stays."""

import re

import mr_dag as mr


def job(source="logs/*.log", output="out/grep", pattern="ERROR"):
    matches = re.compile(pattern).search
    return mr.read_text(source).filter(matches).write_text(output, mode="overwrite")
