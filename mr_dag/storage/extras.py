"""Refuse a job whose optional packages are not installed, before it does any work."""

import importlib.util


def require_extra(extra: str, needed_by: str, *modules: str, floor: str | None = None) -> None:
    """Raise ``ImportError`` with the ``pip install`` line unless all of ``modules`` are installed.

    They are top-level names, and are not imported: a DAG file that builds a job stays quick.
    ``floor`` is the least version of the first, since Airflow's constraints may pin an older one.
    """
    cure = f"Run: pip install 'mr-dag[{extra}]'"
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise ImportError(f"{needed_by} needs {' and '.join(missing)}. {cure}")
    if floor:
        from importlib.metadata import version

        from packaging.version import Version

        if Version(found := version(modules[0])) < Version(floor):
            raise ImportError(
                f"{needed_by} needs {modules[0]} {floor} or later, not {found}. {cure}"
            )
