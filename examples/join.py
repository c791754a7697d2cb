"""``SELECT * FROM S, R WHERE S.id = R.id``, over the files ``S.csv`` and ``R.csv`` of a folder."""

import mr_dag as mr


def columns(pair):
    s, r = pair
    return {f"S.{name}": s[name] for name in s} | {f"R.{name}": r[name] for name in r}


def job(source="tables", output="out/join"):
    s, r = mr.read_csv(f"{source}/S.csv"), mr.read_csv(f"{source}/R.csv")
    return s.join(r, on="id").map(columns).write_csv(output, mode="overwrite")
