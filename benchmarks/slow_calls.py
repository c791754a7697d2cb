"""Measure calls to a slow server: their speed with concurrency=, and their pace with rate=.

    python -m benchmarks.slow_calls [--calls N]

The server runs on loopback, in a process of its own. It answers each request after 50 ms, and notes
when it arrived. Real clusters of one and of four single-threaded workers make the calls.
"""

import argparse
import asyncio
import bisect
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import contextmanager

import mr_dag as mr
from tests.cluster.processes import DaskProcesses

SECONDS = 0.05
CONCURRENCY = 50
RATE, MOST_A_SECOND = 100, 110


def serve(listener):
    """Answers a number with its double, and an empty line with the arrivals since the last."""
    arrivals = []

    async def answer(reader, writer):
        if line := (await reader.readline()).strip():
            arrivals.append(time.monotonic())
            await asyncio.sleep(SECONDS)
            writer.write(b"%d" % (2 * int(line)))
        elif not reader.at_eof():
            writer.write(" ".join(map(str, arrivals)).encode())
            arrivals.clear()
        writer.close()

    async def main():
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(main())


@contextmanager
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=serve, args=(listener,))
        process.start()
        try:
            yield listener.getsockname()
        finally:
            process.kill()


def ask(address, request):
    with socket.create_connection(address) as connection, connection.makefile("rb") as answer:
        connection.sendall(f"{request}\n".encode())
        return answer.read()


def functions(address):
    def in_threads(n):
        return int(ask(address, n))

    async def on_a_loop(n):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"%d\n" % n)
        answer = await reader.read()
        writer.close()
        return int(answer)

    def with_retries(n):
        """Every other task's first attempt fails, by an error or by the death of its process."""
        context = mr.context()
        if context.attempt == 0 and context.task % 2 and n % 25 == 24:
            if context.task % 4 == 1:
                raise ConnectionError("the server hung up")
            os.kill(os.getpid(), signal.SIGKILL)
        return in_threads(n)

    return in_threads, on_a_loop, with_retries


def run(client, address, function, calls, splits, rate=None):
    """The job's seconds, the calls that the server saw, and the most in any one second."""
    doubles = mr.from_items(range(calls), splits).map(function, concurrency=CONCURRENCY, rate=rate)
    start = time.perf_counter()
    found = doubles.collect(client, progress=False)
    seconds = time.perf_counter() - start
    if found != [2 * n for n in range(calls)]:
        sys.exit("the output is wrong")
    times = list(map(float, ask(address, "").split()))
    most = max(bisect.bisect_left(times, time + 1) - n for n, time in enumerate(times))
    return seconds, len(times), most


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=2000)
    calls = parser.parse_args().calls
    met = True
    for workers in (1, 4):
        with (
            server() as address,
            tempfile.TemporaryDirectory() as folder,
            DaskProcesses(folder, workers=workers) as cluster,
        ):
            client = cluster.client
            in_threads, on_a_loop, with_retries = functions(address)
            run(client, address, in_threads, 200, workers)  # Every worker starts its fork server.
            print(f"{calls:,} calls of {SECONDS * 1000:g} ms, {workers} worker(s)")
            ideal = calls * SECONDS / CONCURRENCY
            for function in (in_threads, on_a_loop) if workers == 1 else ():
                seconds, _, _ = run(client, address, function, calls, 1)
                print(
                    f"  concurrency={CONCURRENCY}, {function.__name__}: {seconds:.2f} s, "
                    f"{seconds / ideal:.2f} times the ideal (target: under 2)"
                )
                met &= seconds < 2 * ideal
            for function, splits in ((on_a_loop, workers), (with_retries, max(4, calls // 100))):
                seconds, made, most = run(client, address, function, calls, splits, RATE)
                print(
                    f"  rate={RATE}, {function.__name__}, {splits} task(s): {made:,} calls in "
                    f"{seconds:.1f} s, at most {most} in a second (target: {MOST_A_SECOND})",
                    flush=True,
                )
                met &= most <= MOST_A_SECOND
    sys.exit(not met)


if __name__ == "__main__":
    main()
