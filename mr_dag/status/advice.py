"""What a finished job's numbers say about making it faster or right, one line a finding."""

from collections.abc import Iterator

from mr_dag.protocol import counters
from mr_dag.protocol.status import HotKey, JobStatus
from mr_dag.status.text import labelled, one_line, percent, size

#: With fewer values than this, neither skew nor the size of the shuffle costs anything.
WORTH_TUNING = 1_000
#: So many files that average fewer than so many bytes cost a reader more than their data does.
MANY_FILES, TINY_FILE = 100, 1_000_000


def advise(status: JobStatus, hot_keys: bool = True) -> list[str]:
    if status.state != "succeeded":
        return []
    return [
        *map(one_line, status.advice),
        *(line for key, line in dominant_keys(status) if hot_keys and key.burdens_one_task),
        *_missing_combiner(status),
        *_empty_join(status),
        *_tiny_files(status),
    ]


def dominant_keys(status: JobStatus) -> Iterator[tuple[HotKey, str]]:
    """The key that has most of a stage's values, if one has, and a sentence on it."""
    for label, stage in labelled(status):
        if not stage.hot_keys or stage.keyed_values < WORTH_TUNING:
            continue
        key, *others = sorted(stage.hot_keys, key=lambda key: -key.values)
        share = min(key.values / stage.keyed_values, 1)
        # Among a handful of even keys each has a large share, and none is to blame.
        if share < 0.2 or (others and key.values < 3 * others[0].values):
            continue
        place = "" if key.partition is None else f", in partition {key.partition}"
        effect = "One task takes them all. Filter it out, split it, or combine its values."
        if key.combined:
            effect = "Each map task combines them before the shuffle."
        elif key.split:
            effect = "They were shared out among several tasks."
        figures = f"{percent(share)} of the values ({key.values:,}){place}"
        yield key, one_line(f"One key dominated {label}: {key.key} had {figures}. {effect}")


def _missing_combiner(status: JobStatus) -> Iterator[str]:
    values = status.counters.get(counters.UNCOMBINED_RECORDS, 0)
    keys = status.counters.get(counters.UNCOMBINED_KEYS, 0)
    written = status.counters.get(counters.UNCOMBINED_OUTPUT_BYTES, 0)
    # A reducer that writes a byte or more for each value lists them; a combiner cannot help it.
    if values < max(WORTH_TUNING, 10 * keys) or written >= values:
        return
    # A combiner sees one map task's output, so a key has to repeat within a task.
    maps = max((stage.tasks for stage in status.stages if stage.phase == "map"), default=1)
    hottest = max((key.values for stage in status.stages for key in stage.hot_keys), default=0)
    if values >= 2 * keys * maps or hottest >= 100 * maps:
        yield (
            f"A combiner would cut the shuffle: {values:,} values crossed it for {keys:,} keys. "
            "Pass combiner=, or use a reducer that combines, such as mr.sum."
        )


def _empty_join(status: JobStatus) -> Iterator[str]:
    left, right = (status.counters.get(counters.JOIN_RECORDS[s], 0) for s in ("left", "right"))
    matched_left = status.counters.get(counters.JOIN_MATCHED["left"], 0)
    # A broadcast join counts no matches on its right side, where keys are mostly distinct.
    matched_right = status.counters.get(counters.JOIN_MATCHED["right"], matched_left)
    # A small table that picks a few rows from a large one is a filter, not a mistake.
    if left and right and matched_left <= left / 100 and matched_right <= right / 100:
        yield (
            f"A join matched almost nothing: {matched_left:,} of {left:,} left records found a "
            f"partner among {right:,} right ones. Check the keys' case, padding and format."
        )


def _tiny_files(status: JobStatus) -> Iterator[str]:
    for name in [output.name for output in status.outputs] or [""]:
        own = counters.of_output(status.counters, name)
        files, written = own.get(counters.OUTPUT_FILES, 0), own.get(counters.OUTPUT_BYTES, 0)
        if files >= MANY_FILES and written < files * TINY_FILE:
            yield (
                f"The output{name and ' ' + name} is {files:,} files of {size(written / files)} on "
                'average, and each costs its readers a request. Pass target_file_size="128MB", or '
                "partition by columns with fewer values."
            )
