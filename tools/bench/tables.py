"""Markdown tables of the records of a sweep."""

from collections.abc import Iterable, Sequence

from records import Record

ENGINES = {"fp8": "Quaver FP8", "train": "`quaver train`", "bf16": "Quaver BF16", "torch": "PyTorch BF16"}

# What an H100 sustains: copies, and large GEMMs in cuBLASLt.
BYTES_PER_S, FP8_FLOPS_PER_S, WIDE_FLOPS_PER_S = 3.0e12, 1279e12, 686e12


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def grouped(records: Iterable[Record], key: str) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    return groups


def baseline_of(run: Record) -> str:
    """The BF16 run that a run is held against. An FP8 run's has the same seed."""
    return "bf16-seed2" if run["variant"] == "delayed-seed2" else "bf16"


def gap(run: Record, runs: Iterable[Record]) -> float | None:
    """The percentage by which a run ends above its baseline, if both finished."""
    for other in runs:
        if other["variant"] == baseline_of(run) and "error" not in other and "error" not in run:
            return 100 * (run["val_loss"] / other["val_loss"] - 1)
    return None


def verdict(run: Record, runs: Sequence[Record]) -> str:
    """An FP8 run passes within 1% of BF16, or within the distance between two BF16 seeds."""
    percent = gap(run, runs)
    if percent is None or run["variant"].startswith("bf16"):
        return ""
    spread = max(abs(gap(other, runs) or 0) for other in runs if other["variant"].startswith("bf16"))
    return "within 1%" if abs(percent) <= 1 else "within the seeds" if abs(percent) <= spread else "outside"


def convergence_table(records: Iterable[Record]) -> str:
    rows = []
    for name, runs in grouped(records, "comparison").items():
        for run in sorted(
            runs, key=lambda run: (not run["variant"].startswith("bf16"), run["variant"].lower())
        ):
            if "error" in run:
                rows.append([name, "", "", run["variant"], "failed", "", "", "", ""])
                continue
            percent = gap(run, runs)
            rows.append(
                [
                    name,
                    f"{run['parameters'] / 1e6:.1f}M",
                    f"{run['tokens'] / 1e6:.1f}M",
                    run["variant"],
                    f"{run['val_loss']:.4f}",
                    "" if percent is None or run["variant"] == "bf16" else f"{percent:+.2f}%",
                    verdict(run, runs),
                    str(run["skipped_steps"]),
                    f"{run['tokens_per_s']:,.0f}" + (" (shared)" if run["jobs"] > 1 else ""),
                ]
            )
    header = [
        "model",
        "parameters",
        "tokens",
        "run",
        "validation loss",
        "gap",
        "check",
        "skipped",
        "tokens/s",
    ]
    return markdown(header, rows)


def speed_table(records: Iterable[Record]) -> str:
    rows = []
    for name, runs in grouped(records, "case").items():
        baseline = next((run for run in runs if run["engine"] == "torch" and "tokens_per_s" in run), None)
        for run in sorted(runs, key=lambda run: list(ENGINES).index(run["engine"])):
            row = [name, ENGINES[run["engine"]]]
            if "tokens_per_s" not in run:
                row += ["failed" if "error" in run else "does not fit", "", "", "", ""]
            elif run["engine"] == "train":
                row += [f"{run['tokens_per_s']:,.0f}", "", f"{1e3 * run['step_s']:,.0f}", "", ""]
            else:
                comparable = baseline and card(baseline) == card(run)
                row += [
                    f"{run['tokens_per_s']:,.0f}",
                    f"{run['tokens_per_s'] / baseline['tokens_per_s']:.2f}"
                    if baseline and comparable
                    else "",
                    f"{1e3 * run['step_s']:,.0f}",
                    str(run["micro_batch"]),
                    f"{run['peak_bytes'] / 2**30:.1f}",
                ]
            rows.append([*row, card(run)])
    header = [
        "benchmark",
        "trainer",
        "tokens/s",
        "over PyTorch",
        "step, ms",
        "micro-batch",
        "peak GiB",
        "card",
    ]
    return markdown(header, rows)


def card(run: Record) -> str:
    return run.get("device", "").partition(" (")[0]


def speed_tables(records: Iterable[Record]) -> dict[str, str]:
    """A table for the workloads, and one for each sweep."""
    return {group: speed_table(runs) for group, runs in grouped(records, "group").items()}


def ceiling(op: Record) -> tuple[float, str]:
    """The least seconds that an op of a profile could take, and what sets them."""
    fp8 = op["op"].startswith(("gemm e4m3", "gemm e5m2"))
    arithmetic = op["flops"] / (FP8_FLOPS_PER_S if fp8 else WIDE_FLOPS_PER_S)
    return max((op["bytes"] / BYTES_PER_S, "memory"), (arithmetic, "FP8 rate" if fp8 else "16-bit rate"))


def profile_table(profile: Sequence[Record], shown: int = 16) -> str:
    """The slowest ops of a step, each against its ceiling."""
    ops = sorted(profile, key=lambda op: -op["seconds"])
    total = sum(op["seconds"] for op in ops)

    def row(name: str, parts: Sequence[Record], bound: str = "") -> list[str]:
        seconds, least = sum(op["seconds"] for op in parts), sum(ceiling(op)[0] for op in parts)
        calls = str(sum(op["calls"] for op in parts))
        reached = f"{least / seconds:.0%}" if seconds > 0 else ""
        return [
            name,
            calls,
            f"{1e3 * seconds:.1f}",
            f"{seconds / total:.1%}",
            f"{1e3 * least:.1f}",
            bound,
            reached,
        ]

    rows = [row(f"`{op['op']}`", [op], ceiling(op)[1]) for op in ops[:shown]]
    if ops[shown:]:
        rows.append(row(f"{len(ops) - shown} others", ops[shown:]))
    rows.append(row("the whole step", ops))
    return markdown(["op", "calls", "ms", "share", "ceiling, ms", "set by", "of the ceiling"], rows)
