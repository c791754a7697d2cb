"""Time a shuffle across a rate-limited link, with and without compression.

    python -m benchmarks.shuffle_link [--mbit 100] [--megabytes 100] [--repeats 3]

It needs root, for two network namespaces of its own with one worker each.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mr_dag as mr
from tests.cluster.processes import DaskProcesses, until

NEAR, FAR = "10.203.0.1", "10.203.0.2"
#: The last is the default.
COMPRESSIONS = ["none", "lz4", "auto"]


def by_user(line):
    event = json.loads(line)
    yield event["user"], line


def visits(user, lines):
    yield user, sum(map(len, lines))


def generate(file, megabytes):
    chance = random.Random(0)
    agents = [f"Mozilla/5.0 (X11; Linux x86_64) Browser/{n}.0" for n in range(40)]
    with open(file, "w") as out:
        while out.tell() < megabytes * 1e6:
            events = (
                {
                    "user": f"u{chance.randrange(50_000)}",
                    "time": chance.randrange(10**9),
                    "path": f"/shop/{chance.randrange(500)}/item/{chance.randrange(10**6)}",
                    "agent": chance.choice(agents),
                }
                for _ in range(1000)
            )
            out.writelines(json.dumps(event) + "\n" for event in events)


@contextlib.contextmanager
def far_host(mbit):
    """A second namespace, behind a link of this speed. Yields the prefix that runs in it."""
    holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
    try:
        until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        inside = ["nsenter", "--net", "--target", str(holder.pid)]
        run([], f"ip link add near type veth peer name far netns {holder.pid}")
        for prefix, device, address in (([], "near", NEAR), (inside, "far", FAR)):
            run(prefix, "ip link set lo up")
            run(prefix, f"ip address add {address}/24 dev {device}")
            run(prefix, f"ip link set {device} up")
            if mbit:
                shape = f"tbf rate {mbit}mbit burst 256kb latency 20ms"
                run(prefix, f"tc qdisc add dev {device} root {shape}")
        yield inside
    finally:
        holder.communicate()


def run(prefix, command):
    subprocess.run([*prefix, *command.split()], check=True)


def bytes_on_link():
    link = json.loads(subprocess.check_output(["ip", "-s", "-j", "link", "show", "near"]))[0]
    return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]


def measure(folder, events, inside, compression, repeats):
    """The median seconds, the bytes that one run sent over the link, and a digest of the output."""
    env = {"DASK_MR_DAG__COMPRESSION": compression}
    with DaskProcesses(folder, 1, env=env, listen=NEAR) as cluster:
        cluster.add_worker(listen=FAR, prefix=inside)
        mr.from_items(range(2), splits=2).collect(cluster.client)
        data = mr.read_text(events, split_size=events.stat().st_size // 16 + 1)
        job = data.map_reduce(by_user, visits, partitions=2).write_text(
            folder / "out", mode="overwrite"
        )
        seconds, before = [], bytes_on_link()
        for _ in range(repeats):
            began = time.perf_counter()
            result = job.run(cluster.client)
            seconds.append(time.perf_counter() - began)
        sent = (bytes_on_link() - before) / repeats
    digest = hashlib.sha256(b"".join(Path(file).read_bytes() for file in result.files)).digest()
    return statistics.median(seconds), sent, digest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mbit", type=int, default=100, help="each way; 0 for no limit")
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.unshared:
        again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--unshared"]
        os.execvp("unshare", ["unshare", "--net", *again])

    with tempfile.TemporaryDirectory() as folder, far_host(options.mbit) as inside:
        events = Path(folder, "events.jsonl")
        generate(events, options.megabytes)
        print("| Compression | Seconds | MB on the link |\n|---|---|---|")
        digests = set()
        for number, compression in enumerate(COMPRESSIONS):
            seconds, sent, digest = measure(
                Path(folder, str(number)), events, inside, compression, options.repeats
            )
            digests.add(digest)
            print(f"| {compression} | {seconds:.2f} | {sent / 1e6:.1f} |", flush=True)
    if len(digests) > 1:
        sys.exit("The outputs differ.")


if __name__ == "__main__":
    main()
