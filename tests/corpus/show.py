"""Prints what is expected of cases against what mlprobe says. Exits with 1 if a test would fail."""

import argparse
import sys
from collections import Counter
from fnmatch import fnmatch

from tests.corpus.aspects import aspects_of, judge
from tests.corpus.case import matching
from tests.corpus.expected_failures import why_it_fails

# By whether the aspect is right, and whether it is listed as an expected failure.
STATES = {
    (True, False): "ok",
    (False, True): "known",
    (False, False): "WRONG",
    (True, True): "MENDED",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.corpus.show", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"], help="names or wildcards; default: all")
    parser.add_argument("-a", "--aspects", nargs="+", default=["*"], help="only these aspects")
    parser.add_argument("-w", "--wrong", action="store_true", help="leave out what is right")
    parser.add_argument("-n", "--news", action="store_true", help="only what would fail a test")
    args = parser.parse_args()
    hidden = ["ok", "known"] if args.news else ["ok"] if args.wrong else []
    tally = Counter()
    for case in matching(args.cases):
        rows = []
        for aspect in aspects_of(case):
            if any(fnmatch(aspect, pattern) for pattern in args.aspects):
                right, expected, actual = judge(case, aspect)
                state = STATES[bool(right), bool(why_it_fails(case, aspect))]
                tally[state] += 1
                if state not in hidden:
                    rows.append(f"  {state:6} {aspect:14} expected {expected}, got {actual}")
        if rows:
            verdict = case.summary["verdict"]
            said = f"  mlprobe ({verdict['confidence']}): {verdict['headline']}"
            print(f"{case.name}: {case.why}", said, *rows, sep="\n")
    print(", ".join(f"{count} {state}" for state, count in tally.items()))
    return bool(tally["WRONG"] or tally["MENDED"])


if __name__ == "__main__":
    sys.exit(main())
