#!/usr/bin/env python3
"""Turns the results of compare.py and convergence.py into charts and Markdown tables for the docs.

    tools/bench/charts.py compare.json convergence.json --out FOLDER

It writes those of speed.svg, sweeps.svg, convergence.svg and convergence-small.svg that there are runs for,
and prints the tables. A run in a later file replaces the same run in an earlier one.
"""

import argparse
import json
import math
from pathlib import Path

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from records import Record, load
from tables import ENGINES, baseline_of, card, convergence_table, gap, grouped, profile_table, speed_tables

# The same bytes from the same results, with text left as text.
rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quaver", "font.size": 9, "legend.frameon": False})
rcParams.update({"font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]})
rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

ENGINE_COLORS = {"fp8": "#0b62c4", "bf16": "#8fbdee", "torch": "#6b7280"}
REPORTED_COLOR = "#d5d8de"
VARIANT_COLORS = {
    "bf16": "#222222",
    "bf16-seed2": "#a3a8b1",
    "delayed": "#0b62c4",
    "delayed-seed2": "#8fbdee",
    "current": "#e08a00",
    "blockwise": "#0a9468",
    "O1": "#56b4e9",
    "O2": "#d1410c",
    "O3": "#b660a0",
    "as-7b": "#7a3e9d",
}

# Tokens a second that were not measured here, by trainer and workload.
Peers = dict[str, dict[str, float]]


def cards(records: list[Record]) -> str:
    return ", ".join(sorted({card(run) for run in records}))


def speed_chart(records: list[Record], peers: Peers) -> Figure:
    """A panel of bars for each workload, whose speeds are too far apart to share an axis."""
    workloads = grouped(records, "case")
    columns = min(2, len(workloads))
    rows = math.ceil(len(workloads) / columns)
    panels = []
    for name, runs in workloads.items():
        bars = [(run["tokens_per_s"], ENGINES[run["engine"]], ENGINE_COLORS[run["engine"]]) for run in runs]
        measured = {label for _, label, _ in bars}
        for peer, reported in peers.items():
            if name in reported and peer not in measured:
                bars.append((reported[name], f"{peer} *", REPORTED_COLOR))
        panels.append((name, sorted(bars, reverse=True)))
    most = max(len(bars) for _, bars in panels)
    figure = Figure((4.4 * columns, 0.6 + rows * (0.4 + 0.22 * most)), layout="constrained")
    for index, (name, bars) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        speeds, labels, colors = zip(*bars, strict=True)
        other = max((speed for speed, label, _ in bars if not label.startswith("Quaver")), default=None)
        texts = [
            f"{speed / 1e3:,.{0 if speed >= 1e5 else 1}f}"
            + (f" ({speed / other:.2f}x)" if other and label == ENGINES["fp8"] else "")
            for speed, label, _ in bars
        ]
        axes.bar_label(axes.barh(labels, speeds, color=colors, height=0.75), texts, padding=3)
        axes.set(xticks=[], xlim=(0, 1.45 * speeds[0]), ylim=(most - 0.5, -0.5))
        axes.set_title(name, loc="left", fontsize=10, fontweight="bold")
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    figure.suptitle(f"Thousands of tokens a second, {cards(records)}", fontsize=11)
    starred = any(color == REPORTED_COLOR for _, bars in panels for _, _, color in bars)
    note = "Ratios are over the fastest other trainer." + " * A reported figure, not rerun here." * starred
    figure.supxlabel(note, fontsize=8)
    return figure


def sweeps_chart(records: list[Record]) -> Figure:
    sweeps = grouped(records, "group")
    figure = Figure((4.4 * len(sweeps), 4.6), layout="constrained")
    columns = figure.subplots(2, len(sweeps), sharex="col", squeeze=False).T
    for (speed, memory), (group, runs) in zip(columns, sweeps.items(), strict=True):
        key = group.replace("-", "_")
        for engine, points in grouped(sorted(runs, key=lambda run: run[key]), "engine").items():
            style = {"marker": "o", "markersize": 4, "color": ENGINE_COLORS[engine], "label": ENGINES[engine]}
            sizes = [run[key] for run in points]
            speed.plot(sizes, [run["tokens_per_s"] / 1e3 for run in points], **style)
            memory.plot(sizes, [run["peak_bytes"] / 2**30 for run in points], **style)
        ticks = sorted({run[key] for run in runs})
        memory.set_xscale("log", base=2)
        memory.set_xticks(ticks, list(map(str, ticks)))
        memory.set_xlabel(group)
        for axes, label in ((speed, "thousand tokens a second"), (memory, "peak GiB")):
            axes.set(ylabel=label, ylim=(0, 1.1 * axes.dataLim.ymax))
        speed.legend()
    figure.suptitle(f"gpt2-124m, {cards(records)}", fontsize=11)
    return figure


def draw_curves(losses: Axes, gaps: Axes, runs: list[Record]) -> None:
    """The validation losses, and below them each one's distance from BF16's, which is too small to see."""
    curves = {run["variant"]: dict(run["validation_curve"]) for run in runs}
    gaps.axhspan(-1, 1, color="#eef0f3")
    for run in sorted(runs, key=lambda run: list(VARIANT_COLORS).index(run["variant"])):
        curve = {step: loss for step, loss in run["validation_curve"] if loss is not None}
        millions = run["tokens"] / run["step"] / 1e6  # of tokens a step
        percent = gap(run, runs)
        label = run["variant"] + ("" if percent is None or run["variant"] == "bf16" else f" {percent:+.2f}%")
        style = {"color": VARIANT_COLORS[run["variant"]], "linewidth": 1.2}
        losses.plot([step * millions for step in curve], list(curve.values()), label=label, **style)
        reference = curves.get(baseline_of(run), {})
        shared = [step for step in curve if reference.get(step)]
        apart = [100 * (curve[step] / reference[step] - 1) for step in shared]
        gaps.plot([step * millions for step in shared], apart, **style)
    losses.legend(fontsize=8, labelspacing=0.2)
    losses.tick_params(labelbottom=False)
    losses.set_ylabel("validation loss")
    gaps.set(xlabel="million tokens", ylabel="gap, %")


def convergence_chart(records: list[Record]) -> Figure:
    comparisons = grouped(records, "comparison")
    columns = min(len(comparisons), 2 if len(comparisons) <= 4 else 3)
    rows = math.ceil(len(comparisons) / columns)
    figure = Figure((max(4.4, 8.8 * (columns > 1)), 3.1 * rows), layout="constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[2, 1] * rows)
    for index, (name, runs) in enumerate(comparisons.items()):
        row, column = divmod(index, columns)
        losses = figure.add_subplot(grid[2 * row, column])
        losses.set_title(
            f"{name}, {runs[0]['parameters'] / 1e6:.0f}M", loc="left", fontsize=10, fontweight="bold"
        )
        draw_curves(losses, figure.add_subplot(grid[2 * row + 1, column], sharex=losses), runs)
    return figure


def charts(records: list[Record], peers: Peers) -> dict[str, Figure]:
    timed = [run for run in records if run.get("engine") in ENGINE_COLORS and "tokens_per_s" in run]
    trained = [run for run in records if "variant" in run and "error" not in run]
    figures = {}
    if runs := [run for run in timed if run["group"] == "workload"]:
        figures["speed"] = speed_chart(runs, peers)
    if runs := [run for run in timed if run["group"] != "workload"]:
        figures["sweeps"] = sweeps_chart(runs)
    for name, small in (("convergence", False), ("convergence-small", True)):
        if runs := [run for run in trained if run["comparison"].startswith("small-") == small]:
            figures[name] = convergence_chart(runs)
    return figures


def tables(records: list[Record]) -> dict[str, str]:
    by_title = {
        f"Speed by {group}": table
        for group, table in speed_tables(r for r in records if "engine" in r).items()
    }
    if trained := [run for run in records if "variant" in run]:
        by_title["Convergence"] = convergence_table(trained)
    for run in records:
        if "profile" in run:
            by_title[f"Time by op: {run['case']}, {ENGINES[run['engine']]}"] = profile_table(run["profile"])
    return by_title


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the charts")
    parser.add_argument(
        "--peers", type=Path, help='reported figures: {"TRAINER": {"WORKLOAD": TOKENS_PER_S}}'
    )
    parser.add_argument("--format", choices=("svg", "png"), default="svg")
    args = parser.parse_args()
    try:
        records = load(args.results)
        peers = json.loads(args.peers.read_text()) if args.peers else {}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    args.out.mkdir(parents=True, exist_ok=True)
    for name, figure in charts(records, peers).items():
        figure.savefig(args.out / f"{name}.{args.format}", metadata={"Date": None})
    print("\n\n".join(f"### {title}\n\n{table}" for title, table in tables(records).items()))


if __name__ == "__main__":
    main()
