"""A secret on the command line reaches no stream, report or output file."""

import json

import pytest

from mr_dag.cli.masking import find_secrets

SECRET = 'planted"9d41c7e2'
JOB = """
import logging
import sys

import mr_dag as mr

def job(password, failure="task", pin_token: int = 0, url=""):
    def connect(line):
        print("connecting with", password)
        logging.warning("connecting with %s", password)
        raise ValueError(f"rejected {password}")

    class Source(mr.Source):
        def splits(self):
            connect("")

        def read(self, split):
            yield 1

    if failure == "build":
        connect("")
    if failure == "exit":
        sys.exit(password)
    if failure == "collect":
        mr.from_items([1]).map(connect).collect()
    if failure == "plan":
        return mr.read(Source()).write_text("out")
    if failure == "input":
        return mr.read_text(password).write_text("out")
    return mr.from_items([password]).map(connect).write_text("out")
"""
PARAMS = ("job.py", "--param", f"password={SECRET}")


@pytest.fixture(autouse=True)
def job_file(folder):
    (folder / "job.py").write_text(JOB)


def assert_masked(text):
    assert "9d41c7e2" not in text
    assert "***" in text


@pytest.mark.parametrize("failure", ["task", "build", "exit", "collect", "plan", "input"])
def test_a_failed_run_masks_its_streams_and_report(invoke, folder, failure):
    options = ("--param", f"failure={failure}", "--local", "--json", "--report", "report.html")
    result = invoke("run", *PARAMS, *options)
    assert result.exit_code
    assert_masked(result.output)
    for report in folder.glob("report.html"):
        assert "9d41c7e2" not in report.read_text()


@pytest.mark.parametrize("command", [("check",), ("explain", "--param", "failure=input")])
def test_other_commands_mask_their_streams(invoke, command):
    assert_masked(invoke(*command, *PARAMS).output)


def test_the_replay_command_masks_short_secrets_and_urls(invoke):
    options = ("--param", "pin_token=42", "--param", "url=ftp://ada:pw@host/a", "--local", "--json")
    answer = json.loads(invoke("run", *PARAMS, *options).stdout)
    assert answer["replay"].endswith(
        "--param 'password=***' --param 'pin_token=***' --param 'url=ftp://***@host/a'"
    )
    assert_masked(invoke("replay", *PARAMS, answer["record"]).output)


def test_a_usage_error_masks_the_value(invoke):
    result = invoke("run", *PARAMS, "--param", "pin_token=zq")
    assert "pin_token=***" in result.output and "zq" not in result.output


def test_skipped_records_are_masked(invoke, folder):
    assert_masked(invoke("run", *PARAMS, "--local", "--json", "--max-bad-records", "1").output)
    files = [path for path in (folder / "out").rglob("*") if path.is_file()]
    assert_masked("".join(path.read_text() for path in files))


def test_the_cluster_masks_the_status_and_the_page(invoke, cluster, folder):
    scheduler = ("--scheduler", cluster.address)
    assert_masked(invoke("run", *PARAMS, *scheduler, "--job-id", "secret-param").output)
    assert_masked(invoke("status", "secret-param", *scheduler, "--report", "report.html").output)
    assert_masked(invoke("jobs", *scheduler, "--json").output)
    assert_masked((folder / "report.html").read_text())


def test_streaming_masks_a_secret_variable(invoke):
    options = ("-input", "in.txt", "-output", "out", "-cmdenv", f"API_TOKEN={SECRET}", "--local")
    mapper = "sh -c 'echo $API_TOKEN >&2; exit 1'"
    assert_masked(invoke("streaming", *options, "-mapper", mapper, "--max-attempts", "1").output)


@pytest.mark.parametrize(
    "name", ["key", "sort_key", "partitionKey", "key_column", "max_tokens", "passenger_count"]
)
def test_a_parameter_that_describes_data_is_not_masked(invoke, folder, name):
    (folder / "rows.py").write_text(
        "import mr_dag as mr\n"
        "def job(**params):\n"
        "    return mr.from_items([{}]).map(lambda row: row['amount']).write_text('out')\n"
    )
    result = invoke("run", "rows.py", "--param", f"{name}=amount", "--local", "--json")
    answer = json.loads(result.stdout)
    assert "KeyError: 'amount'" in answer["message"]
    assert answer["replay"].endswith(f"--param {name}=amount")


@pytest.mark.parametrize("name", ["key", "openai_key", "arrow_key", "sort_key_secret", "db_pass"])
def test_other_keys_are_secrets(name):
    assert find_secrets([f"{name}={SECRET}"]) == (SECRET,)


def test_counter_names_are_masked_in_the_manifest(invoke, folder):
    (folder / "count.py").write_text(
        "import mr_dag as mr\n"
        "def job(token: list[str]):\n"
        "    count = lambda n: mr.Counter(f'requests {token[n]}').add(1)\n"
        "    return mr.from_items([0, 1]).filter(count).write_text('out')\n"
    )
    params = ("--param", f"token={SECRET}", "--param", "token=second-secret")
    assert invoke("run", "count.py", *params, "--local").exit_code == 0
    assert json.loads((folder / "out/_SUCCESS").read_text())["counters"]["requests ***"] == 2
