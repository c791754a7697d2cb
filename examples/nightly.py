"""A nightly ETL: a day's clicks from two systems become three tables, in one pass.

Under ``source`` are ``web/<day>/*.jsonl.gz`` and ``app/<day>/*.csv`` (id, user, page, time), which
may repeat a click, and ``users.csv`` (user, country) and ``pages.csv`` (page, section). If over a
twentieth of the clicks name no known user or page, none of the tables changes.
"""

import mr_dag as mr

GAP = 30 * 60
clicks_seen = mr.Counter("clicks")
clicks_rejected = mr.Counter("rejected")


def counted(click):
    clicks_seen.add()
    clicks_rejected.add(0 if is_known(click) else 1)
    return click


def is_known(click):
    return click["country"] is not None and click["section"] is not None


def plausible(counters):
    return counters.get("rejected", 0) < 0.05 * counters.get("clicks", 0)


def by_user(click):
    yield click["user"], click["time"]


def sessions_of(user, times):
    start = end = next(times)
    for time in times:
        if time - end > GAP:
            yield {"user": user, "start": start, "end": end}
            start = time
        end = time
    yield {"user": user, "start": start, "end": end}


def job(source="raw", output="tables", day="2026-01-01"):
    web = mr.read_jsonl(f"{source}/web/{day}/*.jsonl.gz")
    app = mr.read_csv(f"{source}/app/{day}/*.csv", types={"time": int})
    clicks = (
        web.union(app)
        .distinct("id")
        .join(mr.read_csv(f"{source}/users.csv"), "user", how="left", merge=True)
        .join(mr.read_csv(f"{source}/pages.csv"), "page", how="left", merge=True, broadcast=True)
        .map(counted)
    )
    events = clicks.filter(is_known)
    sessions = events.map_reduce(by_user, sessions_of, order_by=lambda time: time)
    rejects = clicks.filter(lambda click: not is_known(click))
    # Each day is an output of its own, so a rerun with no rejects clears the earlier ones.
    return mr.together(
        events=events.write_parquet(
            f"{output}/events/day={day}", mode="overwrite", require=plausible
        ),
        sessions=sessions.write_parquet(f"{output}/sessions/day={day}", mode="overwrite"),
        rejects=rejects.write_jsonl(f"{output}/rejects/day={day}", mode="overwrite"),
    )
