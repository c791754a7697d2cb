"""Keep alive the coroutines that nobody awaits."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Background:
    """Coroutines that nobody awaits. The event loop alone would let them be collected."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def cancel(self) -> None:
        for task in self.tasks:
            task.cancel()

    async def stop(self) -> None:
        self.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
