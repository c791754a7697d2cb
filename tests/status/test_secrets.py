"""What user code prints or raises of the job's credentials."""

import base64
import re
import urllib.request
import zlib

import pytest

import mr_dag as mr

SECRET = "planted-secret-9d41c7e2"


def leak(line):
    print("connecting with", SECRET)
    if line == "bad":
        raise ValueError(f"refused {SECRET}")
    mr.Counter(SECRET).add()
    yield SECRET, 1


def keys(key, values):
    yield len(key), sum(values)


def leaky(folder, **options):
    (folder / "in").write_text("good\ngood\nbad\n")
    lines = mr.read_text(folder / "in", **options)
    return lines.map_reduce(leak, keys).write_text(folder / "out")


@pytest.mark.parametrize("local", [False, True])
def test_a_secret_in_storage_options_is_masked_in_a_failure(client, tmp_path, local):
    job = leaky(tmp_path, storage_options={"client_kwargs": {"aws_secret_access_key": SECRET}})
    with pytest.raises(mr.UserCodeError, match=r"refused \*\*\*") as caught:
        job.run(None if local else client, local=local, max_attempts=1)
    error = caught.value
    assert SECRET not in f"{error} {error.remote_traceback} {error.status}"


def test_a_named_secret_is_masked_on_the_page_and_in_the_output_folder(client, tmp_path):
    handle = leaky(tmp_path).submit(client, max_bad_records=1, secrets=[SECRET])
    result = handle.result()
    result.save_report(tmp_path / "report.html")
    with urllib.request.urlopen(handle.page) as reply:
        page = reply.read().decode()
    attempts = max(re.findall(r"[\w+/=]+", page), key=len)
    page += zlib.decompress(base64.b64decode(attempts)).decode()
    assert "connecting with ***" in page
    assert "refused ***" in result.skipped[0].reason
    files = [(tmp_path / name).read_text() for name in ("report.html", "out/_SKIPPED")]
    assert SECRET not in f"{page} {result.status} {result.skipped} {files}"
