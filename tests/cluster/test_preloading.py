"""A job imports only what it uses, and the fork server learns what its slots need."""

import importlib.util
import subprocess
import sys

import pytest

import mr_dag as mr
from mr_dag.cluster.slot.preloading import ON_DEMAND
from tests.cluster.processes import DaskProcesses, until


def output_of(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_fork_server_starts_without_dask_or_optional_libraries():
    code = "import sys, mr_dag.cluster.slot.main as m; m.warm_up(); print(*sys.modules)"
    assert not {"distributed", "psycopg", "pyiceberg", *ON_DEMAND} & set(output_of(code))


def test_each_module_on_the_list_exists():
    assert [name for name in ON_DEMAND if not importlib.util.find_spec(name)] == []


def test_a_plain_job_imports_no_other_format_and_no_cache():
    code = (
        "import sys, mr_dag as mr, mr_dag.api.submit; mr.read_text('in').write_text('out');"
        "print(*sys.modules)"
    )
    unused = "cache", "local", "tables", "output.sql", "input.sql", "input.formats.csv"
    assert not {f"mr_dag.{name}" for name in unused} & set(output_of(code))


def test_arrows_kernels_are_imported_by_the_fork_server_and_not_to_plan_a_job():
    server = "import sys, mr_dag.cluster.slot.main as m; m.warm_up(); print(*sys.modules)"
    assert "pyarrow.compute" in output_of(server)
    assert "pyarrow.compute" not in output_of("import sys, mr_dag.api.submit; print(*sys.modules)")


def test_the_process_that_imports_a_users_modules_afresh_needs_no_numpy():
    code = "import sys, mr_dag.shipping.state.fresh_import; print(*sys.modules)"
    assert "numpy" not in output_of(code)


@pytest.mark.slow
def test_no_library_on_the_list_starts_a_thread():
    before, after = output_of(
        "import importlib, psutil, mr_dag.cluster.slot.preloading as p; p.import_engine();"
        "print(psutil.Process().num_threads()); list(map(importlib.import_module, p.ON_DEMAND));"
        "print(psutil.Process().num_threads())"
    )
    assert before == after


@pytest.mark.slow
def test_a_later_job_finds_a_library_imported(tmp_path):
    def is_imported(_):
        import sys

        found = "psycopg" in sys.modules
        __import__("mr_dag.storage.sql.postgres")
        return found

    job = mr.from_items([0]).map(is_imported)
    with DaskProcesses(tmp_path, workers=1) as cluster:
        assert job.collect(cluster.client) == [False]
        until(lambda: job.collect(cluster.client) == [True])
