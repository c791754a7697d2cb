"""Make Dask's ``retire_workers`` wait until the workers have handed over what jobs need."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from distributed import Scheduler

from mr_dag.cluster.transport import rpc
from mr_dag.cluster.transport.transfers import RETIREMENT_POLL


def install(
    scheduler: Scheduler, retire: Callable[[str], bool], reinstate: Callable[[str], None]
) -> None:
    """Dask tells a plugin of a retirement only when the worker has gone, so wrap the method."""
    retire_workers = scheduler.retire_workers

    @functools.wraps(retire_workers)
    async def after_hand_over(workers: Any = None, *, names: Any = None, **options: Any) -> Any:
        # Where Dask chooses the workers itself, it takes only those that no job needs.
        wanted = {str(name) for name in names or ()}
        leaving = [
            address
            for address, state in scheduler.workers.items()
            if address in (workers or ()) or str(state.name) in wanted
        ]
        retired: Any = ()
        try:
            while [address for address in leaving if not retire(address)]:
                await asyncio.sleep(RETIREMENT_POLL)
            retired = await retire_workers(workers, names=names, **options)  # type: ignore[call-overload]
            return retired
        finally:
            for address in leaving:
                if address not in retired:  # Dask keeps a worker whose data it cannot move.
                    reinstate(address)

    scheduler.retire_workers = after_hand_over  # type: ignore[method-assign]
    rpc.set_handler(scheduler, "retire_workers", after_hand_over)
