"""Cut each user's clicks into sessions. A line is ``{"user": ..., "time": seconds, ...}``.

``order_by`` is the secondary sort: the reducer gets a user's clicks in time order, and holds one
session at a time however many clicks there are.
"""

import mr_dag as mr

GAP = 30 * 60


def by_user(click):
    yield click["user"], click["time"]


def sessions(user, times):
    start = end = next(times)
    clicks = 1
    for time in times:
        if time - end > GAP:
            yield {"user": user, "start": start, "end": end, "clicks": clicks}
            start, clicks = time, 0
        end = time
        clicks += 1
    yield {"user": user, "start": start, "end": end, "clicks": clicks}


def job(source="clicks/*.jsonl", output="out/sessions"):
    found = mr.read_jsonl(source).map_reduce(by_user, sessions, order_by=lambda time: time)
    return found.write_parquet(output, mode="overwrite")
