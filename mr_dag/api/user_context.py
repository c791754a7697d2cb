"""What user code calls while it runs: counters, broadcast values and its context."""

from dataclasses import dataclass, field

from mr_dag.errors import UserCodeError
from mr_dag.protocol.counters import PREFIX
from mr_dag.task.user_context import Context, scope

LONGEST_COUNTER_NAME = 1000


class Counter:
    """A sum over the whole job. Each task counts once, however often it is run."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= LONGEST_COUNTER_NAME:
            raise UserCodeError(
                f"A counter's name is a str of 1 to {LONGEST_COUNTER_NAME:,} characters, "
                f"not {name!r:.100}"
            )
        if name.startswith(PREFIX):
            raise UserCodeError(f"Names that start with 'mr.' are for built-in counters: {name!r}")
        self.name = name.encode(errors="backslashreplace").decode()

    def add(self, n: float = 1) -> None:
        """Outside a job this does nothing, so a mapper can be called in a unit test."""
        if type(n) is not int and type(n) is not float:
            n = n.__index__() if hasattr(n, "__index__") else float(n + 0)
        if current := scope():
            current.counts[self.name] += n

    def __repr__(self) -> str:
        return f"Counter({self.name!r})"


@dataclass(frozen=True, eq=False)
class Broadcast[T]:
    value: T = field(repr=False)


def broadcast[T](obj: T) -> Broadcast[T]:
    """Wrap a large object that functions read. It travels to each worker once, with their code."""
    return Broadcast(obj)


def context() -> Context:
    """The phase, task, attempt, host and worker that the calling function runs in."""
    if current := scope():
        from mr_dag.task.side_files import note_unseen

        note_unseen("it calls mr.context()")
        return current.context
    raise UserCodeError("mr.context() works only inside a job's functions, while the job runs.")
