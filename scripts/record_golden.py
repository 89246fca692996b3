"""Records the numbers that tests/models/test_golden.py compares with.

    python scripts/record_golden.py

It records only new cases, and those that a new entry of capsweep/study/corrections.py applies to.
So it cannot hide a change that was not declared. To change a case's settings, rename the case.
"""

import json
import math
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import golden

LARGEST_ROUNDING = 1e-4  # relative


def is_rounding(before: dict[str, float], after: dict[str, float]) -> bool:
    return all(math.isclose(before[name], after[name], rel_tol=LARGEST_ROUNDING) for name in before)


def main() -> None:
    earlier = golden.recorded()
    entries = {}
    for case in golden.CASES:
        declared = golden.declared_changes(case)
        before = earlier.get(case)
        if before is not None and before["declared"] == declared:
            entries[case] = before
            continue
        numbers = golden.measure(case)
        if before is not None:
            is_corrected = before["declared"]["corrections"] != declared["corrections"]
            if not is_corrected and not is_rounding(before["numbers"], numbers):
                sys.exit(f"{case}: the change is too large for a rounding; declare a correction")
        entries[case] = {"declared": declared, "numbers": numbers}
        print(f"Recorded {case}")
    golden.FILE.write_text(json.dumps(entries, indent=1) + "\n")


if __name__ == "__main__":
    main()
