"""Run the speed benchmarks: python -m benchmarks.speed [--wide] [--only NAME] [--engine NAME]."""

import argparse
import json
import os
import shutil
import statistics
import sys
import traceback
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.speed import data, report
from benchmarks.speed.cases import FLOOR, MAIN, WIDE
from benchmarks.speed.engines import ENGINES
from benchmarks.speed.measure import digest, measured
from benchmarks.speed.process import EngineProcess, Unavailable
from benchmarks.speed.s3 import bucket

#: A peer that takes this many times as long as another cannot be the fastest.
HOPELESS = 1.5
#: An engine whose first run of a job takes more seconds than this does not repeat it.
LONG_RUN = 6
#: Any run is stopped after this many seconds, times the scale if that is larger than 1.
TIME_LIMIT = 120
WARM_UP_SCALE = 0.01
RUN_ONCE = (FLOOR, "mr_dag, two hosts")


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wide", action="store_true", help="other keys, formats and shapes")
    parser.add_argument("--only", action="append", help="run the job of this name")
    parser.add_argument("--engine", action="append", choices=ENGINES, help="run only this engine")
    parser.add_argument("--runs", type=int, help="3, or 1 with --wide")
    parser.add_argument(
        "--patience", type=float, default=15, help="seconds before a hopeless peer is stopped"
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="keep the saved results, and run what they lack and what --engine names",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="of the input's size")
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="for data and results")
    parser.add_argument("--chart", type=Path, help="write a chart to this file")
    options = parser.parse_args()
    options.runs = options.runs or (1 if options.wide else 3)
    if unknown := set(options.only or ()) - {case.name for case in MAIN + WIDE}:
        parser.error(f"there is no job named {min(unknown)!r}")
    return options


def hopeless_after(case, engine, results):
    """The seconds past which a peer is far behind another in each group that it belongs to."""
    times = {
        peer: found["seconds"]
        for peer, found in results.items()
        if peer != engine and "seconds" in found
    }
    fastest = [
        min(times.get(peer, float("inf")) for peer in peers)
        for peers in case.targets
        if engine in peers
    ]
    return HOPELESS * max(fastest, default=float("inf"))


def time_case(case, process, options, uploaded, hopeless):
    """The median of an engine's runs, after an untimed one on a small input."""
    root = options.folder.resolve()
    output = root / "output"
    longest = TIME_LIMIT * max(1, options.scale)
    limit = min(longest, max(options.patience, hopeless))

    def once(scale, limit):
        inputs = [data.prepared(name, root, scale) for name in case.inputs]
        paths = [uploaded(folder) if case.on_s3 else folder for folder in inputs]
        # Reading the input puts it in the page cache, so the first engine does not pay for that.
        size = sum(len(file.read_bytes()) for folder in inputs for file in folder.iterdir())
        shutil.rmtree(output, ignore_errors=True)
        case.prepare(output)
        os.sync()
        process.start()
        with measured() as found:
            seconds = process.run(case, [*paths, output], limit)
        return found | {"seconds": seconds, "input": size}

    found = {}
    # An Airflow task is a new process each time, and the floor has nothing to warm up.
    if process.engine != FLOOR and not (process.engine == "operator" and process.started):
        once(WARM_UP_SCALE * options.scale, longest)
        found["small digest"] = digest(output, case.ordered)
    if case.cached and process.engine in case.ours:
        once(options.scale, longest)
    try:
        runs = [once(options.scale, limit)]
    except TimeoutError:
        return found | {"over": limit}
    if process.engine not in RUN_ONCE and runs[0]["seconds"] < min(hopeless, LONG_RUN):
        count = options.runs * (5 if runs[0]["seconds"] < 0.5 <= options.scale else 1)
        runs += [once(options.scale, longest) for _ in range(count - 1)]
    return found | {
        "seconds": statistics.median(each["seconds"] for each in runs),
        "runs": [each["seconds"] for each in runs],
        "peak": max(each["peak"] for each in runs),
        "input": runs[0]["input"],
        "digest": digest(output, case.ordered),
    }


def time_engine(engine, cases, options, results):
    """Gives each case's name and result. One that fails does not keep the others from running."""
    for on_s3 in sorted({case.on_s3 for case in cases}):
        with ExitStack() as stack:
            uploaded = stack.enter_context(bucket()) if on_s3 else None
            process = stack.enter_context(closing(EngineProcess(engine)))
            for case in (case for case in cases if case.on_s3 == on_s3):
                hopeless = hopeless_after(case, engine, results[case.name])
                try:
                    yield case.name, time_case(case, process, options, uploaded, hopeless)
                except Unavailable as reason:
                    print(f"{engine} is left out: {reason}", file=sys.stderr)
                    return
                except Exception:
                    yield case.name, {"failed": traceback.format_exc(limit=-3)}


def main():
    options = arguments()
    cases = WIDE if options.wide else MAIN
    if options.only:
        cases = [case for case in MAIN + WIDE if case.name in options.only]
    saved = options.folder / f"{'wide' if options.wide else 'main'}-x{options.scale:g}.json"
    results = defaultdict(dict, json.loads(saved.read_text()) if options.resume else {})

    def is_due(case, engine):
        earlier = results[case.name].get(engine)
        return engine in case.engines and (options.engine or not earlier or "failed" in earlier)

    for engine in options.engine or ENGINES:
        due = [case for case in cases if is_due(case, engine)]
        for name, found in time_engine(engine, due, options, results):
            results[name][engine] = found
            saved.with_suffix(".new").write_text(json.dumps(results))
            saved.with_suffix(".new").replace(saved)
            print(f"{name}: {engine}: {report.cell(found)}", file=sys.stderr)
    cases = [case for case in cases if results[case.name]]
    print(report.table(cases, results))
    for line in report.missed(cases, results):
        print(line, file=sys.stderr)
    if options.chart:
        report.chart(cases, results, options.chart)
    sys.exit("\n".join(report.problems(cases, results)) or None)


main()
