"""Run many seeds: ``python -m tests.master.simulator 100000 [--first SEED]``."""

import argparse
import time
from collections import Counter

from tests.master.simulator.invariants import Violation
from tests.master.simulator.persisting import PersistingWorld
from tests.master.simulator.world import World

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("seeds", type=int)
parser.add_argument("--first", type=int, default=0)
arguments = parser.parse_args()

seen, violations = Counter(), 0
for seed in range(arguments.first, arguments.first + arguments.seeds):
    try:
        seen.update(World(seed).run())
        seen.update(PersistingWorld(seed).run())
    except Violation as violation:
        violations += 1
        print(f"seed {seed} breaks: {violation}", flush=True)
for name, count in sorted(seen.items()):
    print(f"{count:12,} {name}")
print(f"{arguments.seeds:,} seeds, {violations} violations, {time.process_time():.0f} s of CPU")
raise SystemExit(violations > 0)
