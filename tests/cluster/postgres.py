"""Start a PostgreSQL server on loopback, for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from mr_dag.airflow.standalone import free_port

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


@contextmanager
def running_postgres(name, password, durable=False):
    """Gives its port. `name` is that of its user, and of a database."""
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    port, env = free_port(), os.environ | {"PGPASSWORD": password, "PGDATA": "data"}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(password)
        if user:
            shutil.chown(home, user)

        def run(command, *arguments):
            options = {"cwd": home, "user": user, "env": env, "stdout": subprocess.DEVNULL}
            subprocess.run([PROGRAMS / command, *arguments], check=True, **options)

        run("initdb", "-N", "-U", name, "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8")
        settings = f"-h 127.0.0.1 -p {port} -k {home}" + ("" if durable else " -F")
        run("pg_ctl", "start", "-l", "log", "-o", settings)
        try:
            run("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", name, name)
            yield port
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
