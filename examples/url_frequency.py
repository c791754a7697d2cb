"""Count the requests for each URL in web server logs of the Common Log Format."""

import re

import mr_dag as mr

REQUEST = re.compile(r'"[A-Z]+ (\S+) HTTP/[\d.]+"')
malformed = mr.Counter("malformed_lines")


def urls(line):
    if request := REQUEST.search(line):
        yield request[1], 1
    else:
        malformed.add()


def job(source="logs/*.log", output="out/url_frequency"):
    return mr.read_text(source).map_reduce(urls, mr.sum).write_text(output, mode="overwrite")
