"""Notebooks on a real IPython kernel."""

from pathlib import Path

import nbformat
import pytest
from IPython.display import DisplayHandle
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

import mr_dag as mr
from mr_dag.protocol.status import JobStatus
from mr_dag.status import notebook
from tests.cluster.processes import until

TOUR = Path(__file__).parents[2] / "examples" / "tour.ipynb"


@pytest.fixture(autouse=True)
def private_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def test_the_tour_runs_and_shows_what_it_says(tmp_path):
    notebook = nbformat.read(TOUR, as_version=4)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {
        cell.id: "".join(
            output.get("text") or output.data.get("text/html") or output.data["text/plain"]
            for output in cell.outputs
        )
        for cell in notebook.cells
        if cell.cell_type == "code"
    }
    assert "/home" in shown["take"]
    assert "mr-dag-plan" in shown["plan"]
    # The bar, replaced in place until the job has ended, and then the result.
    assert shown["run"].count("mr-dag-job") == shown["run"].count(">succeeded<") == 2
    assert "One key dominated" in shown["run"]
    assert "mean_of_means" in shown["check"]
    assert "mr-dag-job" in shown["submit"]


@pytest.mark.parametrize(
    ("state", "left"), [("running", "no longer watched"), ("failed", "failed")]
)
def test_an_interrupt_while_the_bar_is_drawn_leaves_it_true(monkeypatch, state, left):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    bars = []
    monkeypatch.setattr(DisplayHandle, "display", interrupted)
    monkeypatch.setattr(DisplayHandle, "update", lambda self, bar, raw: bars.append(bar))
    with pytest.raises(KeyboardInterrupt), notebook.live() as update:
        update(JobStatus("id", 1, "name", "", "", state, 0.0, 1.0, None, (), {}))
    assert f">{left}<" in bars[-1]["text/html"]


def test_an_interrupt_cancels_the_job(cluster, tmp_path):
    cell = f"""
import pathlib, time
import mr_dag as mr

def stall(item):
    pathlib.Path({str(tmp_path / "started")!r}).touch()
    time.sleep(600)

mr.from_items([1]).map(stall).write_text("out").run({cluster.address!r}, job_id="interrupted")
"""
    manager, kernel = start_new_kernel(cwd=tmp_path)
    try:
        kernel.execute(cell)
        # The bar shows while the job runs, and not only afterwards.
        while (message := kernel.get_iopub_msg(timeout=90))["msg_type"] != "display_data":
            assert message["msg_type"] != "error", message["content"]
        assert "running" in message["content"]["data"]["text/html"]
        until((tmp_path / "started").exists)
        manager.interrupt_kernel()
        while (reply := kernel.get_shell_msg(timeout=90))["msg_type"] != "execute_reply":
            pass
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        while (message := kernel.get_iopub_msg(timeout=90))["msg_type"] != "error":
            if message["msg_type"] == "update_display_data":
                bar = message["content"]["data"]["text/html"]
        assert ">running<" not in bar
        assert mr.attach(cluster.client, "interrupted").status().state == "cancelled"
        assert not (tmp_path / "out").exists()

        again = f"assert mr.from_items([1]).map(str).collect({cluster.address!r}) == ['1']"
        assert kernel.execute(again, reply=True, timeout=90)["content"]["status"] == "ok"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
