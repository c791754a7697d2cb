"""Count each word. A word is a run of letters (``str.isalpha``), and case is kept.

mr-dag run examples/word_count.py --param source='books/*.txt' --param output=counts
"""

from itertools import groupby

import mr_dag as mr


def words(line):
    for token in line.split():
        if token.isalpha():
            yield token, 1
        else:
            for is_word, letters in groupby(token, str.isalpha):
                if is_word:
                    yield "".join(letters), 1


def job(source="books/*.txt", output="out/word_count"):
    return mr.read_text(source).map_reduce(words, mr.sum).write_text(output, mode="overwrite")
