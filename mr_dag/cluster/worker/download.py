"""Copy another host's map output to this one: for a bag, or because that host is retiring."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence

from mr_dag.cluster.transport.background import Background
from mr_dag.cluster.transport.messages import JobKey
from mr_dag.cluster.transport.transfers import Copied, MapFileRange
from mr_dag.cluster.worker.scratch import whole_or_absent
from mr_dag.cluster.worker.shuffle_client import ShuffleClient
from mr_dag.errors import ClusterError
from mr_dag.protocol.events import CopyOutputs
from mr_dag.protocol.reports import MapOutput
from mr_dag.records import map_file

_BATCH = 4 << 20
_AT_ONCE = 4
#: An order is split into at most so many parts, which are copied and reported apart.
_PARTS = 16


async def copy(peers: ShuffleClient, output: MapOutput, path: str) -> None:
    """Byte for byte, so that a reader can go on in the copy. It appears whole or not at all."""
    with whole_or_absent(path) as file:
        while True:
            wanted = MapFileRange(output.attempt, file.tell(), _BATCH)
            data, size = await peers.read_map_file(output.scratch_id, wanted)
            await asyncio.to_thread(file.write, data)
            if file.tell() >= size:
                return


class Heir:
    """Carries out ``CopyOutputs``. See ``master.retirement``."""

    def __init__(
        self, peers: ShuffleClient, scratch: str, report: Callable[[Copied], None]
    ) -> None:
        self._peers = peers
        self._scratch = scratch
        self._report = report
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self.jobs: defaultdict[JobKey, Background] = defaultdict(Background)

    def add(self, order: CopyOutputs) -> None:
        for part in range(min(_PARTS, len(order.outputs))):
            self.jobs[order.job, order.epoch].start(self._copy(order.outputs[part::_PARTS]))

    async def end(self, job: JobKey) -> None:
        if copying := self.jobs.pop(job, None):
            await copying.stop()

    async def _copy(self, outputs: Sequence[MapOutput]) -> None:
        copied, failed = [], []
        async with self._turns:
            for output in outputs:
                try:
                    await copy(self._peers, output, map_file.path(self._scratch, output.attempt))
                    copied.append(output)
                except OSError, ClusterError:
                    failed.append(output)
        self._report(Copied(tuple(copied), tuple(failed)))
