"""Runs suites of cases, one process after another, and prints a table for each."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys

from . import data
from .case import OURS, Case
from .suites import DEFAULT, SUITES, load


def _child(module: str, *arguments: object) -> dict:
    done = subprocess.run([sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        return {"skipped": "FAILED: " + (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:200]}
    return json.loads(done.stdout.splitlines()[-1])


def _agrees(case: Case, ours: float, others: list[float]) -> bool:
    shortfalls = [
        (case.better * (other - ours) if case.better else abs(other - ours)) / (abs(other) or 1) for other in others
    ]
    return math.isfinite(ours) and not any(shortfall > case.slack for shortfall in shortfalls)


def _seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def _run(suite: str, index: int, case: Case, skipped: list[str]) -> tuple[float | None, bool]:
    """Print a case. Returns the fastest peer's time over ours, and whether our answer holds up."""
    generated = case.source and data.path_of(case.source) is None
    print(f"{case.name}{' (generated data)' if generated else ''}", flush=True)
    results = {}
    for name in case.contenders:
        found = {"skipped": "skipped"} if name in skipped else _child("bench.worker", suite, index, name)
        if "skipped" in found:
            print(f"  {name:<28}{found['skipped']}", flush=True)
            continue
        results[name] = found
        floor = (
            f"  {found['floor'] / found['warm']:.0%} of the floor's speed" if "floor" in found and name == OURS else ""
        )
        print(
            f"  {name:<28}warm {_seconds(found['warm']):>9}  first {_seconds(found['first']):>9}  "
            f"peak {found['peak'] / 1e6:>5,.0f} MB  check {found['value']:<12.9g}{floor}",
            flush=True,
        )
    if OURS not in results:
        return None, False
    peers = [found for name, found in results.items() if not name.startswith(OURS)]
    right = _agrees(case, results[OURS]["value"], [found["value"] for found in peers])
    ratio = min(found["warm"] for found in peers) / results[OURS]["warm"] if peers else None
    if ratio or not right:
        print(f"  ratio {ratio or math.nan:.2f}" + ("" if right else "  OUR ANSWER FALLS SHORT"), flush=True)
    return ratio, right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Time jaxmargin beside its peers.")
    parser.add_argument(
        "suites", nargs="*", default=DEFAULT, help=f"any of: {', '.join(SUITES)} (default: those for a CPU)"
    )
    parser.add_argument("--match", default="", help="run only the cases whose name holds this")
    parser.add_argument("--skip", action="append", default=[], metavar="CONTENDER", help="leave a contender out")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    # A first call must compile.
    os.environ["JAXMARGIN_CACHE_DIR"] = ""
    machine = _child("bench.machine")
    os.environ["JAXMARGIN_BENCH_LIMITS"] = json.dumps(machine["limits"])
    bandwidth, rate = machine["limits"]
    print(
        f"{machine['device']}, {os.cpu_count()} host cores, JAX {machine['jax']}: "
        f"{bandwidth / 1e9:,.0f} GB/s, {rate / 1e9:,.0f} GFLOP/s in float32"
    )
    print("A ratio is the fastest peer's warm time over ours. Peak memory is the host process's.")
    ranking, all_right = [], True
    for suite in options.suites:
        print(f"\n== {suite}")
        ratios = []
        for index, case in enumerate(load(suite)):
            if options.match in case.name:
                ratio, right = _run(suite, index, case, options.skip)
                all_right &= right
                ratios += [(ratio, f"{suite}: {case.name}")] if ratio else []
        if ratios:
            print(f"geometric mean {statistics.geometric_mean(ratio for ratio, _ in ratios):.2f}")
        ranking += ratios
    if len(ranking) > 1:
        print("\n== the lowest ratios", *(f"{ratio:7.2f}  {name}" for ratio, name in sorted(ranking)[:10]), sep="\n")
    return 0 if all_right else 1


sys.exit(main())
