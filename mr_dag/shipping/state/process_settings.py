"""Carry to the tasks those settings of the submitter's process that change what code computes."""

import decimal
import locale
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import psutil

from mr_dag.errors import ClusterError
from mr_dag.shipping.state.random_streams import draw_seed, state_digest, task_streams

#: Python takes ``LC_CTYPE`` from the machine. These stay "C" until a program sets them.
_LOCALE_CATEGORIES = ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")


class TaskSettings(NamedTuple):
    """What every attempt starts from, whatever an earlier one in its process has changed."""

    #: Random generators, each with the seed from which its tasks' streams are derived.
    seeds: list[tuple[Any, bytes]]
    decimals: decimal.Context
    numpy_errors: dict[str, Any]
    numpy_printing: dict[str, Any]

    @classmethod
    def here(cls, generators: Iterable[Any] = ()) -> TaskSettings:
        decimals = decimal.getcontext().copy()
        decimals.clear_flags()
        errors = {**np.geterr(), "call": np.geterrcall()}
        # An option that is not set may be unknown to a worker's older NumPy.
        printing = {k: v for k, v in np.get_printoptions().items() if v is not None}
        return cls([(each, draw_seed(each)) for each in generators], decimals, errors, printing)

    @contextmanager
    def applied(self, stage: int, task: int) -> Iterator[None]:
        with (
            task_streams(self.seeds, stage, task),
            decimal.localcontext(self.decimals),
            np.errstate(**self.numpy_errors),
            np.printoptions(**self.numpy_printing),
        ):
            yield

    def random_states(self) -> list[bytes]:
        return [state_digest(generator) for generator, _ in self.seeds]

    def identity(self) -> object:
        """What counts in a fingerprint."""
        return repr(self.decimals), self.numpy_errors, self.numpy_printing


class ProcessSettings(NamedTuple):
    """What a slot process adopts once, before it loads the job's code."""

    #: The environment variables that the script set, or removed, and that the job's code names.
    variables: dict[str, str | None]
    #: Those that the code reads and the script inherited. They may be secrets, so only names go.
    inherited: tuple[str, ...]
    zone: str | None
    utc_offsets: tuple[int, int]
    locales: dict[str, str]
    #: The working directory, with its inode.
    directory: tuple[str, int] | None
    recursion_limit: int
    int_digits: int

    @classmethod
    def here(cls, variables: dict[str, str | None], read: set[str]) -> ProcessSettings:
        directory = None
        with suppress(OSError):  # It may have been removed.
            directory = os.getcwd(), os.stat(".").st_ino
        time.tzset()
        zone = os.environ.get("TZ", os.path.realpath("/etc/localtime").partition("zoneinfo/")[2])
        return cls(
            variables,
            tuple(sorted(read & os.environ.keys() - variables.keys())),
            zone or None,
            (time.timezone, time.altzone),
            {name: locale.setlocale(getattr(locale, name)) for name in _LOCALE_CATEGORIES},
            directory,
            sys.getrecursionlimit(),
            sys.get_int_max_str_digits(),
        )

    def adopt(self) -> None:
        for name, value in self.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._adopt_zone()
        if missing := [name for name in self.inherited if name not in os.environ]:
            raise ClusterError(
                f"it reads the environment variable {missing[0]}, which is set where the job was "
                "submitted and not on this worker. Set it on the workers, or read it in the "
                "script and give the function its value"
            )
        for category, name in self.locales.items():
            try:
                locale.setlocale(getattr(locale, category), name)
            except locale.Error:
                raise ClusterError(
                    f"the script set the locale {name}, which this worker lacks. Install it there"
                ) from None
        with suppress(OSError):
            # On another machine the same path may be an unrelated folder.
            if self.directory and os.stat(self.directory[0]).st_ino == self.directory[1]:
                sys.path[:] = map(os.path.abspath, sys.path)
                os.chdir(self.directory[0])
        sys.setrecursionlimit(max(self.recursion_limit, sys.getrecursionlimit()))
        sys.set_int_max_str_digits(self.int_digits)

    def identity(self) -> object:
        """What counts in a fingerprint."""
        return sorted(self.variables.items()), self.utc_offsets, self.locales

    def _adopt_zone(self) -> None:
        if self.zone:
            os.environ["TZ"] = self.zone
            time.tzset()
        # The C library takes a zone that it does not know for UTC, and says nothing.
        if (time.timezone, time.altzone) != self.utc_offsets:
            raise ClusterError(
                f"this worker cannot take on the submitter's time zone, {self.zone or 'unnamed'}. "
                "Install the system's tzdata on it, or set TZ where the job is submitted"
            )


def assigned_variables() -> dict[str, str | None]:
    """The environment variables that this process has set or removed since it started."""
    # In an Airflow task the first environment is unreadable, or overwritten by the process title.
    first: Mapping[str, str] = os.environ
    with suppress(psutil.AccessDenied):
        first = psutil.Process().environ() or first
    names = first.keys() | os.environ.keys()
    return {name: os.environ.get(name) for name in names if os.environ.get(name) != first.get(name)}
