"""A slot's way to map output and workers' input: this host's disk, or else its worker."""

import itertools
import os
import pickle
import threading
from collections.abc import Sequence
from typing import Any

from mr_dag.cluster.transport import compression
from mr_dag.cluster.transport.messages import (
    FutureValue,
    Pull,
    Relay,
    RpcError,
    Start,
    WorkerFileRange,
)
from mr_dag.cluster.transport.serialization import MessagePipe
from mr_dag.cluster.transport.shuffle_batches import PullCursor
from mr_dag.input.files import worker_local
from mr_dag.protocol.calls import Grant, PermitRequest
from mr_dag.protocol.reports import HolderError, MapOutput
from mr_dag.records import host_outputs
from mr_dag.records.host_outputs import Frames


class SlotFetcher:
    def __init__(self, pipe: MessagePipe, position: memoryview, worker_directory: str) -> None:
        self.position = position
        self.waiting = False
        self._pipe = pipe
        #: Where a relative path of ``on_workers`` starts. The slot may work in another directory.
        self._worker_directory = worker_directory
        self._directory = host_outputs.Directory()
        self._numbers = itertools.count()
        self._answers: dict[int, Any] = {}
        # Arrow reads another worker's Parquet file from threads of its own.
        self._receiving = threading.Lock()

    def begin(self, start: Start) -> None:
        self._start = start
        self._answers.clear()

    def fetch(self, outputs: Sequence[MapOutput], partitions: range) -> Frames:
        start, hosts = self._start, self._directory.pages(outputs)
        limit = host_outputs.batch_limit(start.memory, len(hosts))
        return host_outputs.interleaved(
            host_outputs.read_local(start.scratch, pages, partitions, limit)
            if scratch_id == start.scratch_id
            else self._pulled(PullCursor(pages, partitions), limit)
            for scratch_id, pages in hosts.items()
        )

    def _pulled(self, cursor: PullCursor, limit: int) -> Frames:
        """Asks at once, so that all hosts work together, and then a batch ahead of the reader."""

        def frames(asked: int) -> Frames:
            while not cursor.done:
                batch = self.answer(asked)
                if isinstance(batch, RpcError):
                    raise cursor.failure(batch.reason)
                arrived = cursor.advance(batch)
                if not cursor.done:
                    asked = self.ask(cursor.pull(limit))
                yield from arrived

        return frames(self.ask(cursor.pull(limit)))

    def read_worker_file(self, path: str, start: int, length: int) -> tuple[bytes, int, int]:
        launch = self._start.run.launch
        if not launch.holders:
            try:
                file = os.path.join(self._worker_directory, path)
                return worker_local.read_range(file, start, length)
            except OSError as error:  # Another host may have a replica.
                raise HolderError(f"{path} on {self._start.host}: {error.strerror}") from error
        request = WorkerFileRange(launch.attempt.job, launch.holders, path, start, length)
        packed, size, modified = self._from_holder(request)
        return compression.unpack(packed), size, modified

    def read_future(self, name: str) -> Any:
        request = FutureValue(self._start.run.launch.attempt.job, name)
        return pickle.loads(self._from_holder(request))

    def permits(self, request: PermitRequest) -> Grant | None:
        answer = self.answer(self.ask(request))
        return answer if isinstance(answer, Grant) else None

    def ask(self, request: Pull | WorkerFileRange | FutureValue | PermitRequest) -> int:
        number = next(self._numbers)
        self._pipe.send(Relay(number, request))
        return number

    def answer(self, number: int) -> Any:
        with self._receiving:
            self.waiting = True
            while number not in self._answers:
                relayed = self._pipe.receive()
                self._answers[relayed.number] = relayed.answer
            self.waiting = False
            return self._answers.pop(number)

    def _from_holder(self, request: WorkerFileRange | FutureValue) -> Any:
        answer = self.answer(self.ask(request))
        if isinstance(answer, RpcError):
            raise HolderError(answer.reason)
        return answer
