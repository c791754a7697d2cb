"""Draw the results as a Markdown table and as a chart."""

from benchmarks.speed.cases import FLOOR

COLUMNS = ("Job", "Input", "Floor", "mr_dag", "Peers", "Ratio")


def timed(results, engines):
    return {
        name: results[name]["seconds"] for name in engines if "seconds" in results.get(name, ())
    }


def ratios(case, results):
    """For each target: the fastest peer, its time over each of ours, and the target."""
    ours = timed(results, case.ours).values()
    for peers, target in case.targets.items():
        if ours and (times := timed(results, peers)):
            best = min(times, key=times.get)
            yield best, [times[best] / seconds for seconds in ours], target


def duration(result):
    if "seconds" not in result:
        return f"over {result['over']:.0f} s" if "over" in result else "failed"
    seconds = result["seconds"]
    return f"{seconds:.{3 if seconds < 0.3 else 2 if seconds < 10 else 1}f} s"


def cell(result):
    return duration(result) + (f", {result['peak'] / 1e9:.1f} GB" if "peak" in result else "")


def table(cases, all_results):
    has_floors = any(FLOOR in all_results[case.name] for case in cases)
    rows = [row(case, all_results[case.name]) for case in cases]
    names = [name for name in COLUMNS if has_floors or name != "Floor"]
    lines = [names, ["---"] * len(names), *(["<br>".join(r[n]) for n in names] for r in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def row(case, results):
    size = max(result.get("input", 0) for result in results.values())
    ours = [engine for engine in case.ours if engine in results]
    peers = [engine for engine in case.peers if engine in results]
    return {
        "Job": [case.name],
        "Input": [f"{size / 1e6:,.0f} MB" if size > 1e6 else f"{size / 1e3:.0f} kB"],
        "Floor": [duration(results[FLOOR])] if FLOOR in results else [],
        "mr_dag": [cell(results[engine]) for engine in ours[:1]]
        + [f"{e.removeprefix('mr_dag, ')}: {duration(results[e])}" for e in ours[1:]],
        "Peers": [f"{engine}: {cell(results[engine])}" for engine in peers],
        "Ratio": list(
            {
                peer: f"{' / '.join(f'{ratio:.1f}x' for ratio in each)} {peer}"
                for peer, each, _ in ratios(case, results)
            }.values()
        ),
    }


def problems(cases, all_results):
    """A message for each engine that failed, and each job whose outputs differ or are empty."""
    for case in cases:
        results = all_results[case.name]
        for engine, result in results.items():
            if "failed" in result:
                yield f"{case.name} failed on {engine}: {result['failed']}"
            elif "over" in result and engine in case.ours:
                yield f"{case.name} took {duration(result)} on {engine}"
        for kind in ("digest", "small digest"):
            found = {e: tuple(result[kind]) for e, result in results.items() if kind in result}
            is_empty = kind == "digest" and not all(count for count, _ in found.values())
            if len(set(found.values())) > 1 or is_empty:
                yield f"The outputs of {case.name} differ or are empty, by their {kind}: {found}"


def missed(cases, all_results):
    """A line for each ratio that is under its target. These are for us, and not for the manual."""
    for case in cases:
        for peer, each, target in ratios(case, all_results[case.name]):
            if each[0] < target:
                yield f"{case.name}: {each[0]:.1f}x {peer}, under the target of {target:g}x"


def chart(cases, all_results, path):
    from matplotlib.figure import Figure

    firsts = {case.name: next(ratios(case, all_results[case.name]), None) for case in cases}
    rows = [(name, *first) for name, first in reversed(firsts.items()) if first]
    figure = Figure(figsize=(8, 0.33 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row[0] for row in rows], [row[2][0] for row in rows], color="#2f6fb3")
    axes.bar_label(bars, [f"{each[0]:.1f}x {peer}" for _, peer, each, _ in rows], padding=4)
    axes.axvline(1, color="#555555", linewidth=1)
    axes.set_xlim(0, max(row[2][0] for row in rows) * 1.3)
    axes.set_xlabel("times as fast as the fastest peer, on the same cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
