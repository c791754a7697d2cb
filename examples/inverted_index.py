"""For each word, list the documents that hold it. Each file is one document."""

import re

import mr_dag as mr


def postings(document):
    path, content = document
    for word in set(re.findall(r"\w+", content.decode().lower())):
        yield word, path


def posting_list(word, paths):
    yield {"word": word, "documents": sorted(paths)}


def job(source="books/*.txt", output="out/inverted_index"):
    index = mr.read_files(source).map_reduce(postings, posting_list)
    return index.write_jsonl(output, mode="overwrite")
