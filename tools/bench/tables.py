"""Markdown tables of the records of a sweep."""

from collections.abc import Iterable, Sequence

from records import Record


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def grouped(records: Iterable[Record], key: str) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    return groups


def gap(run: Record, runs: Iterable[Record]) -> float | None:
    """The percentage by which a run ends above the BF16 run of its comparison, if both finished."""
    for other in runs:
        if other["variant"] == "bf16" and "error" not in other and "error" not in run:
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
