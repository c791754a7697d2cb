"""PageRank, round by round until it settles. A line is ``{"url": ..., "links": [...]}``.

As in Brin and Page's formula, a rank is 0.15 plus 0.85 times what the page's incoming links give.
Each round is persisted, so the test for the end and the next round both read it from disk.
"""

import math

import mr_dag as mr

DAMPING = 0.85


def spread(page):
    yield page["url"], page
    for target in page["links"]:
        yield target, page.get("rank", 1.0) / len(page["links"])


def gather(url, values):
    page, shares = {"links": []}, []
    for value in values:
        if isinstance(value, dict):
            page = value
        else:
            shares.append(value)
    # fsum gives the same total in any order.
    rank = 1 - DAMPING + DAMPING * math.fsum(shares)
    change = abs(rank - page.get("rank", 1.0))
    yield {"url": url, "links": page["links"], "rank": rank, "change": change}


def job(source="pages/*.jsonl", output="out/pagerank", iterations=10, tolerance=0.001):
    pages = mr.read_jsonl(source)
    for _ in range(int(iterations)):
        pages = pages.map_reduce(spread, gather).persist()
        if not pages.filter(lambda page: page["change"] > tolerance).take(1):
            break
    return pages.map(lambda page: (page["url"], page["rank"])).write_text(output, mode="overwrite")
