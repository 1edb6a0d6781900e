"""Prints what the prover answered to each family of statements, and every wrong answer."""

import sys
from collections import Counter

from tools.prover_trial.judging import trial
from tools.prover_trial.statements import FAMILIES


def main(count: int = 10_000, first: int = 0) -> int:
    tally, faults = Counter(), 0
    for result in map(trial, range(first, first + count)):
        tally[result.family, result.is_true, result.answer] += 1
        tally["all", result.is_true, result.answer] += 1
        if result.fault:
            faults += 1
            print(result.fault, flush=True)
    print("| family | true | proved | false | refuted |\n|---|---|---|---|---|")
    for family in (*(family.__name__ for family in FAMILIES), "all"):
        cells = []
        for truth in (True, False):
            answers = (tally[family, truth, answer] for answer in (True, False, None))
            cells += [sum(answers), tally[family, truth, truth]]
        print(f"| {family.replace('_', ' ')} | {' | '.join(f'{cell:,}' for cell in cells)} |")
    print(f"\nRefuted at values too small to confirm: {tally['all', None, False]}")
    print(f"Wrong answers: {faults}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
