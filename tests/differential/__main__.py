"""Many histories: `python -m tests.differential [COUNT [FIRST_SEED]]`."""

import sys
import traceback
from collections import Counter

from tests.differential.history import History

number, first = (int(each) for each in [*sys.argv[1:], *["10000", "0"][len(sys.argv) - 1 :]])
counts = Counter()
for seed in range(first, first + number):
    try:
        counts += History(seed).run()
    except AssertionError as error:
        counts["broken"] += 1
        print(f"seed {seed}: {error} ({traceback.extract_tb(error.__traceback__)[-1].line})", flush=True)
print(f"{number} histories: " + ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
sys.exit(bool(counts["broken"]))
