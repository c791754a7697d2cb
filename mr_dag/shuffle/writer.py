"""The map side of a shuffle: gather rows, and write them to the map file by partition."""

from collections.abc import Callable, Iterable

from mr_dag.protocol.counters import SHUFFLE_BYTES, SHUFFLE_RECORDS
from mr_dag.records import buckets
from mr_dag.records.columns import Column, Ints, Rows
from mr_dag.records.map_file import MapFileWriter
from mr_dag.shuffle import key_lists
from mr_dag.shuffle.buffer import gathered
from mr_dag.shuffle.partitioner import by_hash
from mr_dag.task.context import TaskContext

_LEAST_BUFFER = 1 << 23
_GOOD_FRAME = 1 << 18


def write_partitions(
    context: TaskContext,
    batches: Iterable[Rows],
    partitions: int,
    partitioner: Callable[[Column, int], Ints] = by_hash,
    may_list: bool = False,
) -> MapFileWriter:
    """Write rows that have a column ``key``. Each key's rows keep their order.

    So do each partition's, unless with ``may_list`` their reader takes ``key_lists``.
    """

    def partition_of(keys: Column) -> Ints:
        return partitioner(keys, partitions)

    file = context.open_output(partitions)
    size = min(max(_LEAST_BUFFER, partitions * _GOOD_FRAME), context.buffer_bytes)
    # Rows from the cache have been listed already, or some of them.
    for number, rows in enumerate(gathered(key_lists.in_one_form(filter(len, batches)), size)):
        context.count(SHUFFLE_RECORDS, count := len(rows))
        if may_list and key_lists.worth_listing(rows):
            rows, chosen = key_lists.listed(rows, partition_of)
            may_list = 2 * len(rows) <= count
        else:
            chosen = partition_of(rows["key"])
        if not number and buckets.worth_sharing(rows.nbytes, partitions):
            file.share(buckets.bucket_starts(buckets.partition_bytes(rows, chosen, partitions)))
        buckets.write(file, rows, chosen)
        context.count_in_phase("spills", number > 0)
        context.meter.beat()
    if not file.size and buckets.worth_sharing(0, partitions):
        file.share([0, partitions])
    context.locate_combined_keys(partition_of)
    context.count(SHUFFLE_BYTES, file.size)
    return file
