"""Join a day's orders with the users, total them by user, and replace that day of a table.

Under ``source`` are ``orders/<day>/*.jsonl.gz`` (user, cents) and ``users/*.csv.gz`` (id, country).
The other days stay as they are, and so does this one if the job fails or too many orders name no
known user. S3 credentials come from the usual AWS settings, or from ``storage_options``.
"""

import mr_dag as mr

orders_seen = mr.Counter("orders")
unknown_users = mr.Counter("unknown_users")


def plausible(counters):
    return counters.get("unknown_users", 0) < 0.01 * counters.get("orders", 0)


def job(source="s3://shop/raw", output="s3://shop/spend", day="2026-01-01", storage_options=None):
    def sale(pair):
        order, user = pair
        orders_seen.add()
        if user is None:
            unknown_users.add()
        country = user["country"] if user else None
        return {"day": day, "user": order["user"], "country": country, "cents": order["cents"]}

    s3 = {"storage_options": storage_options}
    orders = mr.read_jsonl(f"{source}/orders/{day}/*.jsonl.gz", **s3)
    users = mr.read_csv(f"{source}/users/*.csv.gz", types={"id": int}, **s3)
    return (
        orders.join(users, left_on="user", right_on="id", how="left")
        .map(sale)
        .aggregate(["day", "user", "country"], orders=mr.count, cents=("cents", mr.sum))
        .write_parquet(
            output, partition_by="day", mode="overwrite_partitions", require=plausible, **s3
        )
    )
