"""For each page, list the pages that link to it. A line is ``{"url": ..., "links": [...]}``."""

import mr_dag as mr


def targets(page):
    for target in set(page["links"]):
        yield target, page["url"]


def sources(target, urls):
    yield {"url": target, "linked_from": sorted(urls)}


def job(source="pages/*.jsonl", output="out/reverse_links"):
    return mr.read_jsonl(source).map_reduce(targets, sources).write_jsonl(output, mode="overwrite")
