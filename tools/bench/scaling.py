#!/usr/bin/env python3
"""Prints how much of one GPU's speed several keep: simulated, and measured where there are GPUs enough.

    tools/bench/scaling.py               on one GPU: every simulated figure, at full and half bandwidth
    tools/bench/scaling.py --gpus 8      also measures the workloads of 8 ranks
    tools/bench/scaling.py --gpus 64 --launcher 'srun --mpi=pmix --ntasks={ranks}'

The exit status is 1 if a run fails or skips a step.
"""

import argparse
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from records import ROOT, Record, Results, run_json, set_options


@dataclass(frozen=True)
class Workload:
    config: str
    ranks: int
    settings: tuple[str, ...] = ()  # for several ranks
    fits_one_gpu: bool = True


# On 8 ranks the batch is one GPU's. On more, each rank keeps the share that it has among 8.
WORKLOADS = {
    "gpt2-124m": Workload("bench/gpt2-124m", 8),
    "llama-1b": Workload("bench/llama-1b", 8),
    "internlm-7b": Workload("bench/internlm-7b", 8),
    "internlm-7b-64": Workload("bench/internlm-7b", 64, ("train.batch=512",)),
    "internlm-7b-512": Workload("bench/internlm-7b", 512, ("train.batch=4096",)),
    "llama3-70b": Workload("full/llama3-70b", 64, fits_one_gpu=False),
}
COLUMNS = ("simulated", "simulated, half bandwidth", "measured")


def one_gpu_id(workload: Workload) -> str:
    return f"{Path(workload.config).name}: one GPU"


def runs_of(name: str, args: argparse.Namespace) -> Iterator[tuple[str, list[str]]]:
    """The id and the command of each run."""
    workload = WORKLOADS[name]
    bench = [args.quaver, "bench", str(ROOT / f"configs/{workload.config}.yaml"), "--json"]
    bench += ["--steps", str(args.steps)]
    if workload.fits_one_gpu:
        yield one_gpu_id(workload), bench + set_options(args.set)
    bench += set_options([*workload.settings, *args.set])
    simulation = [*bench, "--simulate-ranks", str(workload.ranks)]
    yield f"{name}: {COLUMNS[0]}", simulation
    yield f"{name}: {COLUMNS[1]}", [*simulation, "--simulate-bandwidth", "0.5"]
    if workload.ranks <= args.gpus:
        yield f"{name}: {COLUMNS[2]}", shlex.split(args.launcher.format(ranks=workload.ranks)) + bench


def checked(result: Record, run: str) -> Record:
    """A skipped step leaves out the update, and a launcher may start another number of ranks."""
    if result.get("skipped_steps"):
        return {"error": f"{result['skipped_steps']} steps were skipped"}
    name = run.partition(":")[0]
    if run.endswith(COLUMNS) and result.get("ranks", WORKLOADS[name].ranks) != WORKLOADS[name].ranks:
        return {"error": f"{result['ranks']} ranks ran, and not {WORKLOADS[name].ranks}"}
    return result


def table(records: list[Record]) -> str:
    speeds = {one["id"]: one["tokens_per_s"] / one["ranks"] for one in records if "error" not in one}

    def cell(run: str, alone: float | None = None) -> str:
        if run not in speeds:
            return ""
        return f"{speeds[run]:,.0f}" + (f" ({speeds[run] / alone:.1%})" if alone else "")

    rows = [["tokens a second a GPU", "ranks", "one GPU", *COLUMNS], ["---"] * (3 + len(COLUMNS))]
    for name, workload in WORKLOADS.items():
        cells = [cell(f"{name}: {column}", speeds.get(one_gpu_id(workload))) for column in COLUMNS]
        if any(cells):
            rows.append([name, str(workload.ranks), cell(one_gpu_id(workload)), *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--quaver", default=str(ROOT / "build/quaver"), help="the executable")
    parser.add_argument("--gpus", type=int, default=1, help="measures workloads of up to so many ranks")
    parser.add_argument("--launcher", default="mpirun -np {ranks} --bind-to none", help="starts real ranks")
    parser.add_argument("--steps", type=int, default=3, help="to time in each run")
    parser.add_argument("--out", type=Path, default=Path("scaling.json"), help="earlier runs in it are kept")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="gives up on a run after this long")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"unknown: {', '.join(unknown)}; the workloads are {', '.join(WORKLOADS)}")

    results = Results(args.out)
    runs = dict(run for name in args.names or WORKLOADS for run in runs_of(name, args))
    for run, command in runs.items():
        result = checked(run_json(command, args.timeout), run)
        results.add({"id": run, **result}, f"{result.get('tokens_per_s', 0):,.0f} tokens a second")
    print(table(results.records))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
