"""The Python functions that every engine runs. This imports no engine."""

import datetime
import re
from operator import itemgetter

NEEDLE = "qzx"
EPOCH = datetime.date(2000, 1, 1)
first = itemgetter(0)
REQUEST = re.compile(r'(\S+) \S+ \S+ \[([^]]+)\] "(\S+) (\S+) [^"]*" (\d+) (\d+) "[^"]*" "([^"]*)"')
second = itemgetter(1)
when = itemgetter(0)
identifier = itemgetter("id")
user = itemgetter("user")


def show(pair):
    return f"{pair[0]}\t{pair[1]}"


def words(line):
    for word in line.split():
        yield word, 1


def reversed_links(line):
    source, *targets = line.split()
    for target in targets:
        yield target, source


def postings(line):
    document, *terms = line.split()
    for term in set(terms):
        yield term, document


def sorted_list(key, values):
    yield key, " ".join(sorted(values))


def visits(event):
    yield event["user"], (event["time"], event["page"])


def sessions(user, visits):
    """How many sessions, with half an hour's silence between them, and the longest in pages."""
    count = pages = longest = 0
    last = -1800
    for time, _ in visits:
        if time - last >= 1800:
            count, pages = count + 1, 0
        pages += 1
        longest, last = max(longest, pages), time
    yield user, f"{count} {longest}"


def page_statistics(event):
    cents = event["cents"]
    yield (event["country"], event["page"]), {"n": 1, "total": cents, "most": cents}


def merge_statistics(a, b):
    return {
        "n": a["n"] + b["n"],
        "total": a["total"] + b["total"],
        "most": max(a["most"], b["most"]),
    }


def show_match(pair):
    event, order = pair
    return f"{event['id']}\t{event['user']}\t{order['item']}\t{order['units']}"


def has_needle(line):
    return NEEDLE in line


def first_ten(line):
    return line[:10]


def spending(row):
    yield row["user"], int(row["cents"])


def spread(key, values):
    values = list(values)
    yield key, max(values) - min(values)


def total_length(key, values):
    yield key, sum(map(len, values))


def keyed_by(make):
    def mapper(line):
        rank, serial = line.split()
        yield make(int(rank)), int(serial)

    return mapper


def distinct_keys(line):
    rank, serial = line.split()
    yield "key" + serial, int(rank)


def megabytes(line):
    rank, serial = line.split()
    yield int(rank) % 50, (serial + "-") * (1_000_000 // (len(serial) + 1))


def word_total(file):
    path, content = file
    return f"{path.rpartition('/')[2]}\t{len(content.split())}"


def long_ones(words):
    return (word for word in words if len(word) > 8)


def show_plan(pair):
    event, account = pair
    return f"{event['id']}\t{account['plan']}"


def show_event(event):
    return f"{event['id']}\t{event['page']}"


def page_cents(event):
    yield event["page"], event["cents"]


def foreign_revenue(row):
    if row["country"] != "US":
        yield row["page"], int(row["cents"])


def discounted(event):
    return event | {"cents": event["cents"] * 9 // 10}


def page_links(line):
    page, *targets = line.split()
    return page, targets


def first_rank(_):
    """In billionths, since whole numbers add up alike in any order."""
    return 10**9


def shares(page, targets, rank):
    yield page, 0
    share = rank // len(targets)
    for target in targets:
        yield target, share


def shares_of_match(match):
    return shares(*match[0], match[1][1])


def shares_of_group(group):
    return shares(group[0], *group[1])


def damped(total):
    return 150_000_000 + total * 85 // 100


def parse_request(line):
    host, time, method, page, status, size, agent = REQUEST.match(line).groups()
    return {
        "host": host,
        "time": time,
        "method": method,
        "page": page,
        "status": int(status),
        "bytes": int(size),
        "agent": agent,
    }


def has_failed(request):
    return request["status"] >= 400


def show_request(request):
    return f"{request['time']}\t{request['status']}\t{request['page']}"


def page_hits(request):
    yield request["page"], 1


def host_bytes(request):
    yield request["host"], request["bytes"]


# PySpark's map is faster than its flatMap over the two mappers above.
def page_hit(request):
    return request["page"], 1


def host_and_bytes(request):
    return request["host"], request["bytes"]


KEYS = {
    "long keys with a common prefix": lambda n: f"https://example.org/a/long/common/path/{n}",
    "int keys": lambda n: n,
    "float keys": lambda n: n / 7,
    "date keys": lambda n: EPOCH + datetime.timedelta(n % 9000),
    "tuple keys": lambda n: (n % 1000, str(n // 1000)),
    "mixed keys": lambda n: (n, str(-n), (n, None))[n % 3],
    "one hot key": lambda n: n if n % 10 == 3 else -1,
}
