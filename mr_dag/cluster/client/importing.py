"""Import Dask and Arrow sooner, in a process that is not mr_dag's own."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused(ends_soon: bool = False) -> Iterator[None]:
    """Importing makes many objects and no garbage.

    ``ends_soon``: the process is there for one job, so what it has by then need never be collected.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if ends_soon:
            gc.freeze()
        elif not gc.get_freeze_count():
            # This moves the new objects to the oldest generation, without a look at any of them.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
