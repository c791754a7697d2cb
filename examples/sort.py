"""Sort 100-byte records by their first 10 bytes. The parts, end to end, are in order."""

import mr_dag as mr


def key(record):
    return record[:10]


def job(source="records/*.bin", output="out/sort"):
    return mr.read_records(source, 100).sort(key).write_records(output, mode="overwrite")
