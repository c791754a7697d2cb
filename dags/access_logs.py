"""Parse a web server's access log, and make up a day of one.

Workers do not have this module. It travels with each job that uses it.
"""

import gzip
import random
import re
from pathlib import Path

import mr_dag as mr

LINE = re.compile(r'(\S+) - - \[[^]]+\] "GET (\S+) HTTP/1.1" (\d{3}) (\d+)')
PAGES = ["/", "/search", "/cart", "/checkout", "/help", *(f"/item/{n}" for n in range(40))]


def parse(line):
    match = LINE.fullmatch(line)
    if match is None:
        mr.Counter("malformed").add()
        return
    ip, page, status, size = match.groups()
    yield {"ip": ip, "page": page, "failed": int(status >= "500"), "bytes": int(size)}


def make_up(folder, seed, servers=4, lines=5000):
    """Write one log for each server, with a line in a thousand cut short."""
    dice = random.Random(seed)
    Path(folder).mkdir(parents=True, exist_ok=True)
    weights = [1 / rank for rank in range(1, len(PAGES) + 1)]
    for server in range(servers):
        with gzip.open(Path(folder, f"web-{server}.log.gz"), "wt") as log:
            for number, page in enumerate(dice.choices(PAGES, weights, k=lines), 1):
                status = dice.choices([200, 404, 500], [96, 3, 1])[0]
                line = (
                    f"192.0.2.{dice.randrange(256)} - - [{seed}] "
                    f'"GET {page} HTTP/1.1" {status} {dice.randrange(200, 9000)}'
                )
                print(line if number % 1000 else line[:20], file=log)
