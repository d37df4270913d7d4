"""Markdown tables of the records of a sweep."""

from collections.abc import Iterable, Sequence

from records import Record

ENGINES = {"fp8": "Quaver FP8", "train": "`quaver train`", "bf16": "Quaver BF16", "torch": "PyTorch BF16"}

ALLOWED_GAP = 0.005  # nats over BF16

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


def gap(run: Record, runs: Iterable[Record]) -> float | None:
    """The nats by which a branch ends above its twin in BF16, if both finished."""
    if "error" in run or run["branch"] == "trunk" or run["branch"].endswith("bf16"):
        return None
    twin = f"{run['model']}:{'muon-' if run['branch'].startswith('muon') else ''}bf16"
    return next(
        (run["val_loss"] - one["val_loss"] for one in runs if one["id"] == twin and "error" not in one), None
    )


def convergence_table(records: Sequence[Record]) -> str:
    def row(run: Record) -> list[str]:
        if "error" in run:
            return [run["model"], run["branch"], "failed", "", "", ""]
        nats = gap(run, records)
        apart = "" if nats is None else f"{nats:+.4f}" + (", too far" if nats > ALLOWED_GAP else "")
        return [
            run["model"],
            run["branch"],
            f"{run['tokens'] / 1e6:.1f}M",
            f"{run['val_loss']:.4f}",
            apart,
            str(run["skipped_steps"]),
        ]

    return markdown(
        ["model", "branch", "tokens", "validation loss", "over BF16", "skipped"], map(row, records)
    )


def race_table(records: Iterable[Record]) -> str:
    def row(run: Record) -> list[str]:
        if "error" in run:
            return [run["entry"], str(run["seed"]), "failed", "", "", "", ""]
        exported = f"{run['export_loss']:.4f}" if "export_loss" in run else ""
        times = [f"{run[key]:.1f}" for key in ("start_up_s", "elapsed_s")]
        return [
            run["entry"],
            str(run["seed"]),
            f"{run['tokens'] / 1e6:.1f}M",
            *times,
            f"{run['val_loss']:.4f}",
            exported,
        ]

    header = ["entry", "seed", "tokens", "start-up, s", "seconds", "validation loss", "in transformers"]
    return markdown(header, map(row, records))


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
