"""Import the user's modules in a new process, to see what a worker's import would give.

Python keeps no record of what a module held when its import ended, and importing it again in this
process would repeat its side effects here.
"""

import functools
import importlib
import os
import pickle
import subprocess
import sys

from mr_dag.errors import UserCodeError
from mr_dag.shipping import importer
from mr_dag.shipping.modules import ShippedModule
from mr_dag.shipping.state.places import Place, contents

_MAIN = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    f"from {__name__} import serve; serve()"
)


@functools.lru_cache(maxsize=32)
def fresh_digests(
    modules: tuple[tuple[str, ShippedModule], ...],
    module_globals: tuple[tuple[str, str], ...],
    environment: frozenset[tuple[str, str]],
    trial: int,
) -> dict[Place, bytes]:
    """The digest of each place. Another ``trial`` is another import."""
    done = subprocess.run(
        [sys.executable, *["-O"] * sys.flags.optimize, "-c", _MAIN, *map(str, sys.path)],
        input=pickle.dumps((dict(modules), module_globals)),
        env=dict(environment),
        capture_output=True,
    )
    if done.returncode or not done.stdout:
        names = ", ".join(sorted({module for module, _ in module_globals}))
        trace = done.stderr.decode(errors="replace").strip()
        error = UserCodeError(
            f"cannot send {names} to the workers, which import modules afresh. In a new process, "
            f"the import fails: {trace.rpartition(chr(10))[2]}"
        )
        error.remote_traceback = trace
        raise error
    digests: dict[Place, bytes] = pickle.loads(done.stdout)
    return digests


def serve() -> None:
    modules, module_globals = pickle.load(sys.stdin.buffer)
    with open(os.dup(1), "wb") as answer:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The modules may print.
        importer.install(modules, {}, None)
        for module, _ in module_globals:
            importlib.import_module(module)
        pickle.dump({place: c.digest for place, c in contents(module_globals).items()}, answer)
    os._exit(0)  # The modules may have started threads, or registered work for the exit.
