"""The options of a run: their defaults, their limits and their flags on the command line."""

# ruff: noqa: RUF009  (_flag returns a dataclass field)

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, Self

from mr_dag.api.arguments import byte_count, flag, known_keywords, plain_function

Duration = float | timedelta
LEAST_TASK_MEMORY = 1000


def _count_or_fraction(text: str) -> int | float:
    return int(text) if text.isdigit() else float(text)


def _bytes_or_size(text: str) -> int | str:
    return int(text) if text.isdigit() else text


def _flag[T](default: T, parse: Callable[[str], Any], metavar: str | None, help: str) -> T:
    """An option that the command line and the Airflow operator take too."""
    return field(default=default, metadata={"type": parse, "metavar": metavar, "help": help})


@dataclass(frozen=True)
class Options:
    local: bool = _flag(False, bool, None, "Run in this one process.")
    job_id: str | None = _flag(None, str, "ID", "The same id again attaches, or resumes.")
    name: str | None = _flag(None, str, None, "What the job is called. By default, its file.")
    backups: bool = _flag(True, bool, None, "Duplicate stragglers.")
    max_attempts: int = _flag(4, int, "N", "Failures a task may have.")
    max_bad_records: int | float = _flag(
        0,
        _count_or_fraction,
        "N",
        "Records to skip at most: a count, or a fraction like 0.001.",
    )
    task_memory: int | str | None = _flag(
        None, _bytes_or_size, "SIZE", "A task spills before it passes this, such as 500MB."
    )
    task_timeout: Duration = _flag(600.0, float, "SECONDS", "Kill an attempt idle for so long.")
    locality_wait: Duration = _flag(3.0, float, "SECONDS", "Wait so long for the data's host.")
    deadline: Duration | None = _flag(None, float, "SECONDS", "Cancel the job if it takes longer.")
    lease: Duration | None = _flag(None, float, "SECONDS", "Cancel a job unwatched for so long.")
    progress: bool | None = _flag(None, bool, None, "By default, only on a terminal.")
    profile: bool = _flag(False, bool, None, "Sample the tasks, and show the costliest lines.")
    cache: str | os.PathLike[str] | None = _flag(
        None, str, "PATH", "A folder or URL that keeps work for later runs to reuse."
    )
    #: The ``storage_options`` of ``cache``. By default, those of the job's paths on that store.
    cache_options: Mapping[str, Any] | None = field(default=None, repr=False)
    owner: str = ""
    #: The job replaces what earlier jobs with this name have appended, whatever their ids.
    append_id: str = ""
    #: Text to mask in statuses, beside the credentials in the job's paths and storage options.
    secrets: Collection[str] = field(default=(), repr=False)
    #: The commands, as words, to which the page appends a failed record to replay it.
    replay_command: Sequence[Sequence[str]] = field(default=(), repr=False)
    #: Is given the plan's text before the job is submitted.
    on_plan: Callable[[str], object] | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        known_keywords(keywords, cls.__annotations__)
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.job_id is not None and not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", self.job_id):
            raise ValueError(
                f"job_id must be 1 to 100 letters, digits, '_', '.' or '-', not {self.job_id!r}"
            )
        if type(self.max_attempts) is not int or self.max_attempts < 1:
            raise ValueError(f"max_attempts must be at least 1, not {self.max_attempts!r}")
        bad = self.max_bad_records
        if not (type(bad) is int and bad >= 0) and not (type(bad) is float and 0 <= bad < 1):
            raise ValueError(f"max_bad_records must be a count, or a fraction below 1, not {bad!r}")
        if self.memory is not None and self.memory < LEAST_TASK_MEMORY:
            raise ValueError(f'task_memory is in bytes, or like "256MB", not {self.task_memory!r}')
        flag("backups", self.backups)
        flag("local", self.local)
        flag("profile", self.profile)
        if self.progress is not None:
            flag("progress", self.progress)
        if self.cache is not None and not (
            isinstance(self.cache, str | os.PathLike) and self.cache
        ):
            raise TypeError(f'cache is a folder or a URL, such as "cache/", not {self.cache!r}')
        if self.cache_options is not None and not isinstance(self.cache_options, Mapping):
            raise TypeError("cache_options must be a dict of fsspec's options")
        if self.on_plan is not None:
            plain_function("on_plan", self.on_plan)
        if not isinstance(self.owner, str):
            raise TypeError(f"owner must be a string, not {self.owner!r}")
        if not isinstance(self.secrets, list | tuple | set | frozenset) or not all(
            isinstance(secret, str) for secret in self.secrets
        ):
            raise TypeError("secrets must be a list of strings")
        for name in ("task_timeout", "locality_wait", "deadline", "lease"):
            self.seconds(name)

    @property
    def memory(self) -> int | None:
        return byte_count("task_memory", self.task_memory)

    def seconds(self, name: str) -> float | None:
        value = getattr(self, name)
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if value is None and name in ("deadline", "lease"):
            return None
        if not isinstance(value, int | float) or not (
            value > 0 or (value == 0 and name == "locality_wait")
        ):
            raise ValueError(f"{name} must be seconds above 0, or a timedelta, not {value!r}")
        return float(value)


#: The options that are flags of ``mr-dag run`` and arguments of ``MapReduceOperator``, by name.
FLAGS = {option.name: option for option in fields(Options) if option.metadata}
