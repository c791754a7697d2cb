"""The sizes in which input is read, and those past which it is refused."""

KB, MB, GB = 2**10, 2**20, 2**30

#: Python objects made from this many bytes still fit in the processor's cache.
BLOCK = 128 * KB
COLUMNAR_BLOCK = 2 * MB
#: Below this many bytes a call of Arrow costs more than it saves, so Python does the parsing.
WORTH_ARROW = 4 * KB

LONGEST_RECORD = 128 * MB
#: Lower, because a task may look this far back to learn whether its split starts inside quotes.
LONGEST_CSV_ROW = 16 * MB
#: How many lines with content are tried as the header that ``types`` names.
LINES_TO_HEADER = 50
#: Arrow cannot serialize more than 64 levels, and steps and sinks add some to a record's own.
MAX_JSON_DEPTH = 60
LARGEST_WHOLE_FILE = 1 * GB


def block_size(columnar: bool) -> int:
    return COLUMNAR_BLOCK if columnar else BLOCK
