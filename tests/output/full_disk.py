"""Commit with ever more free space, on a small file system that is mounted at ``argv[1]``."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

import mr_dag as mr
from mr_dag.errors import OutputError
from mr_dag.output.formats.csv import CsvFormat
from tests.output.driving import Place, claim, stage, write

PAGE = os.sysconf("SC_PAGE_SIZE")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def a_job_whose_widened_part_does_not_fit(disk):
    def job(rows, mode):
        return mr.from_items(rows, splits=2).write_csv(disk / "wide", mode=mode)

    job([{"old": 1}], "error").run(local=True)
    before, free = contents(disk), shutil.disk_usage(disk).free
    with pytest.raises(OutputError, match="No space left"):
        job([{"a": "x" * 5_000_000}, {"a": "", "b": 1}], "overwrite").run(local=True)
    assert shutil.disk_usage(disk).free == free
    with pytest.raises(OutputError, match="already holds"):
        job([{"later": 1}], "error").run(local=True)
    assert contents(disk) == before


def each_write_of_a_commit(disk):
    """Another job's claim keeps the ledger in being, so that each change to it needs space."""
    table = Place(str(disk / "table")).folder("overwrite_partitions", CsvFormat(), partition_by="k")
    write(table, [{"k": k, "a": "old", "b": "old"} for k in (1, 2)])
    claim(table, "other")
    filler = disk / "filler"
    for pages in itertools.count():
        before = contents(disk / "table")
        committer = claim(table)
        outcome = stage(committer, [[{"k": 1, "a": "x" * 2 * PAGE}]])
        filler.write_bytes(bytes(shutil.disk_usage(disk).free - pages * PAGE))
        try:
            committer.commit(outcome)
            break
        except (OSError, OutputError) as error:
            assert "No space left" in str(error)
        assert committer.abort() == []
        filler.unlink()
        claim(table).abort()
        after = contents(disk / "table")
        assert {path.name for path in {*before, *after} if before.get(path) != after.get(path)} == {
            "ledger"
        }
    assert pages > 3


if __name__ == "__main__":
    a_job_whose_widened_part_does_not_fit(Path(sys.argv[1]))
    each_write_of_a_commit(Path(sys.argv[1]))
