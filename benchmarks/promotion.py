"""How often a policy is promoted, by seeded simulation of its traffic and its labels.

    python -m benchmarks.promotion [--runs 200]

Each run is 5,000 sessions, and the bound is looked at 59 times. Beside the steps that it
wrongly stops, the policy rightly stops 1% of steps (5% where labels are drawn at random).
"""

import argparse

from tests.support.simulation import BUDGET, LABELLERS, TRAFFIC, promotions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    print("| Wrong stops come | Labels | Promoted at 1.5x | At 1x | At 0.25x | After sessions |")
    for traffic in TRAFFIC:
        for labeller in LABELLERS:
            results = [promotions(traffic, labeller, BUDGET * x, runs) for x in (1.5, 1, 0.25)]
            shares = " | ".join(f"{len(each) / runs:.1%}" for each in results)
            median = sorted(results[-1])[len(results[-1]) // 2] if results[-1] else 0
            print(f"| {traffic} | {labeller} | {shares} | {median:,} |", flush=True)


if __name__ == "__main__":
    main()
