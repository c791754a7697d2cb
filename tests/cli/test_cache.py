"""`--cache`, and the command that lists and prunes one."""

import json
import os


def test_run_explain_list_and_prune(invoke, output, folder):
    def answer(*arguments):
        return json.loads(invoke(*arguments, "--json").stdout)

    answer("run", "count.py", "--local", "--cache", "kept")
    assert "cache: 1 reused" in answer("explain", "count.py", "--cache", "kept")["plan"]
    assert "in.txt  read_text(in.txt) > map words" in invoke("cache", "kept").stdout
    old, new = answer("cache", "kept")
    for entry in (old, new):
        os.utime(folder / "kept/_entries" / entry["key"], (1, 1))
    (folder / "kept/_entries" / f"{new['key']}.used").touch()
    (mine := folder / "kept/_entries/notes.txt").touch()
    os.utime(mine, (1, 1))
    assert answer("cache", "kept", "--prune", "7") == {"removed": 1, "bytes": old["size"]}
    assert [entry["key"] for entry in answer("cache", "kept")] == [new["key"]]
    assert mine.exists()
    assert output() == ["a\t3", "b\t2"]


def test_a_streaming_program_is_never_reused(invoke, output, folder):
    for word in ("a", "b"):
        (folder / "words").write_text(f"{word}\n")
        job = "-input", "in.txt", "-output", word, "-mapper", f"cat {folder}/words"
        assert invoke("streaming", "--local", "--cache", "kept", *job).exit_code == 0
        assert [line.strip() for line in output(word)] == [word]


def test_wrong_arguments(invoke):
    assert invoke("cache", "nowhere").exit_code == 2
    assert invoke("cache", ".", "--prune", "-1").exit_code == 2
    assert invoke("run", "count.py", "--cache", "").exit_code == 2
