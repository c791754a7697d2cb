"""A helper beside the DAG file. Its mapper waits until the test lets it go on."""

import functools
import os
import time
from pathlib import Path


@functools.cache
def folder_of(name):
    return Path(name)


def wait_at_gate(folder, line):
    # Inside the folder it could count as a side file, and a changed one stops a resume.
    with open(f"{folder}.seen", "a") as seen:
        print(line, file=seen)
    while line == "slow" and not os.path.exists(folder_of(folder) / "open"):
        time.sleep(0.05)
