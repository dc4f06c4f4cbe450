"""Time linmix beside its peers, on twelve shapes of model.

    uv run --all-extras python -m benchmarks.speed --write

uv fetches the peers that are on PyPI. lme4 takes part if Rscript, on the PATH or in $RSCRIPT, has it.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from benchmarks import contenders, pages, speed_report, workloads
from benchmarks.race import Race
from benchmarks.timing import Timing, measure, version

LEAST_LIMIT = 2.0
"""Seconds that any peer is given, however fast the others were."""


def parse_arguments() -> argparse.Namespace:
    parser = pages.options(__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=workloads.WORKLOADS, default=list(workloads.WORKLOADS), metavar="NAME")
    add("--peers", nargs="*", choices=contenders.PEERS, default=list(contenders.PEERS), help="in the order given")
    add("--data", type=Path, help="a folder with Exam, InstEval and star as CSV; otherwise from R, or else simulated")
    add("--limit", type=float, default=90, help="seconds after which any fit is stopped (%(default)s)")
    add(
        "--patience", type=float, default=2, help="stop a peer at this multiple of the fastest one's time (%(default)s)"
    )
    add("--keep", type=Path, help="a JSON file that gathers the results of several runs under the same conditions")
    return parser.parse_args()


def run(name: str, peers: list[str], args: argparse.Namespace) -> Race:
    workload = workloads.make(name, args.seed, args.scale, args.data)
    race = Race(f"{name} (simulated)" if workload.stand_in else name, len(workload.data), {})
    jobs = {"linmix": contenders.linmix} | {peer: contenders.PEERS[peer] for peer in peers}
    for contender, make_job in jobs.items():
        if job := make_job(workload.formula):
            limits = [max(LEAST_LIMIT, args.patience * t) for peer, t in race.solved.items() if peer != "linmix"]
            timing = race.timings[contender] = measure(job, workload.data, limit=min([args.limit, *limits]))
            result = timing.error or f"{timing.seconds:.3g} s, criterion {timing.value:.4f}"
            print(f"{name:<11} {contender:<12} {timing.outcome:<8} {result}", flush=True)
    return race


def kept_races(file: Path | None, conditions: str) -> dict[str, Race]:
    if not file or not file.exists():
        return {}
    kept = json.loads(file.read_text())
    if kept["conditions"] != conditions:
        raise SystemExit(f"{file} was measured under other conditions; name another file.\n{kept['conditions']}")
    return {
        name: Race(race["label"], race["rows"], {who: Timing(**timing) for who, timing in race["timings"].items()})
        for name, race in kept["races"].items()
    }


def main() -> None:
    args = parse_arguments()
    versions = {peer: version(contenders.PEERS[peer]("y ~ x + (1 | g)")) for peer in args.peers}
    peers = [peer for peer in args.peers if versions[peer]]
    listed = ", ".join(f"{peer} {versions[peer] or '(not available)'}" for peer in args.peers) or "none"
    conditions = f"{pages.measured_by('speed', args.seed, args.scale)} Peers: {listed}."
    print(conditions, flush=True)

    races = kept_races(args.keep, conditions)
    for name in args.workloads:
        races[name] = run(name, peers, args)
        if args.keep:
            kept = {"conditions": conditions, "races": {name: asdict(race) for name, race in races.items()}}
            args.keep.write_text(json.dumps(kept))

    ordered = [races[name] for name in workloads.WORKLOADS if name in races]
    text = speed_report.tables(ordered, conditions)
    print("", text, sep="\n")
    if args.write:
        speed_report.chart(ordered, pages.DOCS / "img" / "speed.svg")
        pages.write_between("speed", f"![The ratio on each workload](img/speed.svg)\n\n{text}")


if __name__ == "__main__":
    main()
