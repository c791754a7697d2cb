"""A stream of messages that arrive once and in order, over connections that may break."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from mr_dag.errors import ClusterError

logger = logging.getLogger(__name__)
_RETRY_SECONDS = 0.2


class Outbox[Message]:
    def __init__(
        self,
        deliver: Callable[[int, list[Message]], Awaitable[object]],
        bulky: Callable[[Message], bool] = lambda message: False,
    ) -> None:
        """``deliver`` takes the number of the first message, and the messages."""
        self._deliver = deliver
        self._bulky = bulky
        self._queue: list[Message] = []
        self._confirmed = 0
        self._piggybacked = 0
        self._filled = asyncio.Event()
        self._sender = asyncio.create_task(self._send())

    def put(self, message: Message) -> None:
        self._queue.append(message)
        self._filled.set()

    def piggyback(self, received: int) -> tuple[int, list[Message]]:
        """The messages after the first ``received``, to be sent in the reply to the peer's call.

        They are not sent again by themselves, since a peer that misses a reply repeats its call.
        If one is large, none is given: it may be in transit already, and a slow reply would delay
        the peer's next heartbeat.
        """
        self._confirm(received)
        if any(map(self._bulky, self._queue)):
            return self._confirmed, []
        self._piggybacked = self._confirmed + len(self._queue)
        return self._confirmed, self._queue[:]

    def holds(self, kind: type) -> bool:
        return any(isinstance(message, kind) for message in self._queue)

    def close(self) -> None:
        self._sender.cancel()

    async def _send(self) -> None:
        while await self._filled.wait():
            end = self._confirmed + len(self._queue)
            if end <= max(self._piggybacked, self._confirmed):
                self._filled.clear()
                continue
            try:
                await self._deliver(self._confirmed, self._queue[:])
            except Exception as error:
                if not isinstance(error, OSError | ClusterError):
                    logger.exception("mr_dag could not deliver its messages")
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._confirm(end)

    def _confirm(self, count: int) -> None:
        if count > self._confirmed:
            del self._queue[: count - self._confirmed]
            self._confirmed = count


class Inbox:
    """Drops the messages that came again because their receipt was lost or late."""

    def __init__(self) -> None:
        self.received = 0

    def fresh[Message](self, first: int, messages: Sequence[Message]) -> Sequence[Message]:
        messages = messages[self.received - first :]
        self.received += len(messages)
        return messages
