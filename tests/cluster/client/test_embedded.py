"""The embedded cluster, in scripts of its own."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.cluster.processes import CHECKOUT, running, until

UNGUARDED = """
import json, os, psutil, mr_dag as mr
print("started")
double = mr.from_items([1, 2]).map(lambda n: (2 * n, os.environ.get("FLAVOUR"), os.getcwd()))
first = double.collect()
servers = [child.pid for child in psutil.Process().children()]
os.environ["FLAVOUR"] = "mint"
os.chdir("/")
print(json.dumps({
    "first": first,
    "second": double.collect(),
    "bag": mr.from_items([(len, "ab")]).to_bag().pluck(1).compute(scheduler="sync"),
    "servers": [servers, [child.pid for child in psutil.Process().children()]],
    "family": [child.pid for child in psutil.Process().children(recursive=True)],
    "listening": [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"],
}))
"""
ENDLESS = """
import os, time, mr_dag as mr
def stay(n):
    open("started", "w").close()
    time.sleep(600)
job = mr.from_items([1]).map(stay).write_text("out")
"""


def launch(folder, source):
    (folder / "tmp").mkdir(exist_ok=True)
    (folder / "script.py").write_text(source)
    return subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": str(CHECKOUT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_script_needs_no_guard_and_leaves_nothing(tmp_path):
    script = launch(tmp_path, UNGUARDED)
    out, errors = script.communicate()
    assert (script.returncode, errors) == (0, "")
    started, report = out.splitlines()
    seen = json.loads(report)
    assert started == "started"
    assert seen["first"] == [[2, None, str(tmp_path)], [4, None, str(tmp_path)]]
    assert seen["second"] == [[2, "mint", "/"], [4, "mint", "/"]]
    assert seen["bag"] == ["ab"]
    assert seen["servers"][0] == seen["servers"][1]
    assert set(seen["listening"]) == {"127.0.0.1"}
    assert not any(map(psutil.pid_exists, seen["family"]))
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("ending", ["exit", "ctrl-c", "sigkill"])
def test_a_running_job_ends_with_its_script(tmp_path, ending):
    script = launch(
        tmp_path, ENDLESS + ("job.submit(None); input()" if ending == "exit" else "job.run()")
    )
    try:
        until((tmp_path / "started").exists)
        family = psutil.Process(script.pid).children(recursive=True)
        if ending != "exit":
            script.send_signal(signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
        _, errors = script.communicate("\n")
    finally:
        script.kill()
    until(lambda: not any(map(running, family)))
    if ending != "sigkill":
        assert not list((tmp_path / "tmp").iterdir())
        assert not list((tmp_path / "out").rglob("*"))
        assert errors.splitlines()[-1:] == (["KeyboardInterrupt"] if ending == "ctrl-c" else []), (
            errors
        )


def test_a_process_with_over_a_thousand_open_files(tmp_path):
    source = """
import os, resource, mr_dag as mr
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
files = [open(os.devnull) for _ in range(1100)]
print(mr.from_items([1, 2]).map(str).collect())
"""
    assert launch(tmp_path, source).communicate()[0] == "['1', '2']\n"


def test_only_the_pages_url_opens_anything(tmp_path):
    source = """
import http.client, json, psutil, urllib.parse, mr_dag as mr
handle = mr.from_items([1]).map(str).write_text("out").submit(job_id="j")
handle.result()
page = urllib.parse.urlsplit(handle.page)
def get(path):
    connection = http.client.HTTPConnection("127.0.0.1", page.port)
    connection.request("GET", path)
    return connection.getresponse().status
others = ["/mapreduce", "/mapreduce?job=j", "/x/mapreduce", "/sitemap.json", "/metrics", "/"]
ports = [c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"]
own = [get(page.path), get(f"{page.path}?{page.query}")]
print(json.dumps([ports == [page.port], own, sorted({*map(get, others)})]))
"""
    out, errors = launch(tmp_path, source).communicate()
    assert (json.loads(out), errors) == ([True, [200, 200], [404]], "")
