"""Refuse a job that imports a package which workers lack, and warn of other versions."""

import functools
import logging
from collections.abc import Collection, Mapping

from mr_dag.cache import packages
from mr_dag.cluster.client.bootstrap import WORKER_NEEDS
from mr_dag.errors import ClusterError

logger = logging.getLogger("mr_dag")
#: The modules that a host cannot import, and the version of each package that it has.
Inventory = tuple[list[str], dict[str, str]]
_NAMED_HOSTS = 5


def check(modules: Collection[str], hosts: Mapping[str, Inventory | None]) -> None:
    """``hosts`` has ``None`` for a host that left while it was asked."""
    answers = {host: answer for host, answer in hosts.items() if answer}
    if lacking := [host for host, (missing, _) in answers.items() if missing]:
        missing = sorted({module for host in lacking for module in answers[host][0]})
        pins = [pin for module in missing for pin in _pins(module)]
        raise ClusterError(
            f"The job imports {', '.join(missing)}, which the workers on {_some(lacking)} lack. "
            f"Run there: pip install {' '.join(pins)}. Or let Dask do it: "
            f"client.register_plugin(distributed.PipInstall({pins!r}))"
        )
    ours = packages.installed()
    if all(versions == ours for _, versions in answers.values()):
        return
    for name, version in packages.providing({*modules, *WORKER_NEEDS}).items():
        theirs = {host: found.get(name, version) for host, (_, found) in answers.items()}
        if others := [f"{each} on {host}" for host, each in theirs.items() if each != version]:
            _warn_once(
                f"{name} is {version} here, but {_some(others)}. If the job fails or behaves "
                f"otherwise there, run on the workers: pip install {name}=={version}"
            )


def _pins(module: str) -> list[str]:
    return [f"{n}=={version}" for n, version in packages.providing({module}).items()] or [module]


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_HOSTS
    return ", ".join(sorted(names)[:_NAMED_HOSTS]) + (f" and {more} more" if more > 0 else "")


@functools.lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
