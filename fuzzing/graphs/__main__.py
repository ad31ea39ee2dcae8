"""python -m fuzzing.graphs: check random graphs, or replay findings."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter
from pathlib import Path

from fuzzing.graphs.campaign import run_campaign
from fuzzing.graphs.cases import Case
from fuzzing.graphs.checks import check
from fuzzing.graphs.motifs import motifs
from fuzzing.graphs.rewriters import rewriters
from fuzzing.graphs.search import Plan, Tally


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzzing.graphs", description=__doc__)
    add = parser.add_argument
    add("replay", nargs="*", type=Path, help="findings to check again, in place of a run")
    add("--count", type=int, default=1000, help="how many distinct graphs to check")
    add("--seed", type=int, default=0)
    add("--jobs", type=int, default=1)
    add("--motif", action="append", default=[], help="a motif or a family that each graph holds")
    add("--findings", type=Path, default=Path("build/findings"), help="where to write them")
    add("--shrink", type=float, default=10, help="seconds for shrinking each finding")
    add("--hang", type=float, default=60, help="seconds after which a graph counts as hung")
    add("--misfits", action="store_true", help="say why motifs ended early or graphs did not run")
    args = parser.parse_args()
    if args.replay:
        return replay(args.replay)
    if unknown := [name for name in args.motif if not motifs(name)]:
        parser.error(f'no motif or family is called "{unknown[0]}"')

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    plan = Plan(tuple(args.motif), args.findings, args.shrink, args.hang)
    tally = run_campaign(plan, args.count, args.seed, args.jobs)
    if args.misfits:
        print_misfits(tally, plan)
    print_rules(tally)
    print(
        f"{len(tally.graphs)} distinct graphs of {tally.totals['nodes']} nodes;"
        f" {tally.totals['refused']} were refused for their options;"
        f" {tally.skipped.total()} more were not valid or did not run;"
        f" {tally.findings.total()} findings"
    )
    for title, count in tally.findings.most_common():
        print(f"{count:6} {title}")
    return int(bool(tally.findings) or len(tally.graphs) < args.count)


def replay(paths: list[Path]) -> int:
    failed = False
    for path in paths:
        outcome = check(Case.parse(path.read_text(encoding="utf-8")))
        print(f"{path}: {outcome.fault or outcome.skipped or 'passes'}")
        failed |= bool(outcome.fault or outcome.skipped)
    return int(failed)


def print_rules(tally: Tally) -> None:
    for family, rules in rewriters().items():
        counts = [f"{rule} {tally.fired[rule]}" for rule in rules if tally.fired[rule]]
        print(f"{family}: {len(counts)} of {len(rules)} fired: {', '.join(counts)}")
        if never := [rule for rule in rules if not tally.fired[rule]]:
            print(f"{family}: never fired: {', '.join(never)}")
    rules = [rule for family in rewriters().values() for rule in family]
    print(
        f"{sum(bool(tally.fired[rule]) for rule in rules)} of {len(rules)} rules and passes fired"
    )


def print_misfits(tally: Tally, plan: Plan) -> None:
    for motif in motifs(*plan.focus):
        ends = Counter({why: n for (name, why), n in tally.motifs.items() if name == motif.name})
        begun, whole = ends.total(), ends.pop("", 0)
        if whole < 0.75 * begun:
            print(f"{motif.name}: {whole} of {begun} were written whole")
            for reason, count in ends.most_common(2):
                print(f"{count:6} {reason}")
    for reason, count in tally.skipped.most_common(8):
        print(f"{count:6} skipped: {reason}")


if __name__ == "__main__":
    sys.exit(main())
