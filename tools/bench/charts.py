#!/usr/bin/env python3
"""Turns the results of compare.py, race.py and convergence.py into charts and Markdown tables for the docs.

    tools/bench/charts.py compare.json race.json convergence.json --out docs/images

It writes those of race.svg, speed.svg and sweeps.svg that there are runs for, and prints the tables. A run in
a later file replaces the same run in an earlier one. Other trainers' figures come from two JSON files.
"""

import argparse
import json
import math
from itertools import cycle
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure
from records import Record, load
from tables import ENGINES, card, convergence_table, grouped, profile_table, race_table, speed_tables

# The same bytes from the same results, with text left as text.
rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quaver", "font.size": 9, "legend.frameon": False})
rcParams.update({"font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]})
rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

ENGINE_COLORS = {"fp8": "#0b62c4", "bf16": "#8fbdee", "torch": "#6b7280"}
REPORTED_COLOR = "#d5d8de"
RACE_COLORS = ("#0b62c4", "#6b7280", "#e08a00")

# Figures that were not measured here, by trainer: tokens a second by workload, or losses by seconds.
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


def race_chart(records: list[Record], peers: Peers) -> Figure:
    """Each point is a finished run, since a loss in the middle of a schedule says little."""
    figure = Figure((6.4, 3.4), layout="constrained")
    axes = figure.add_subplot()
    curves = {"Quaver FP8": [(run["elapsed_s"], run["val_loss"]) for run in records]}
    curves |= {
        f"{peer} *": [(float(s), loss) for s, loss in points.items()] for peer, points in peers.items()
    }
    for (label, points), color in zip(curves.items(), cycle(RACE_COLORS)):
        seconds, losses = zip(*sorted(points), strict=True)
        axes.plot(seconds, losses, marker="o", color=color, label=label)
        best_loss, its_seconds = min(zip(losses, seconds, strict=True))
        axes.annotate(
            f"{best_loss:.3f} in {its_seconds:.0f} s",
            (its_seconds, best_loss),
            (-8, 0),
            textcoords="offset points",
            ha="right",
            va="center",
            color=color,
        )
    axes.set(xlabel="seconds of training", ylabel="validation loss", xlim=(0, None))
    axes.set_title("12 layers of width 768, from random weights", loc="left", fontsize=10, fontweight="bold")
    axes.legend(loc="upper left")
    figure.supxlabel(
        "Each point is a finished run." + " * A reported figure, not rerun here." * bool(peers), fontsize=8
    )
    return figure


def charts(records: list[Record], peers: Peers, rivals: Peers) -> dict[str, Figure]:
    timed = [run for run in records if run.get("engine") in ENGINE_COLORS and "tokens_per_s" in run]
    figures = {}
    if runs := [run for run in records if run.get("entry") == "recipe" and "error" not in run]:
        figures["race"] = race_chart(runs, rivals)
    if runs := [run for run in timed if run["group"] == "workload"]:
        figures["speed"] = speed_chart(runs, peers)
    if runs := [run for run in timed if run["group"] not in ("workload", "families", "real")]:
        figures["sweeps"] = sweeps_chart(runs)
    return figures


def tables(records: list[Record]) -> dict[str, str]:
    by_title = {
        f"Speed by {group}": table
        for group, table in speed_tables(r for r in records if "engine" in r).items()
    }
    if trained := [run for run in records if "branch" in run]:
        by_title["Convergence"] = convergence_table(trained)
    if raced := [run for run in records if "entry" in run]:
        by_title["The race"] = race_table(raced)
    for run in records:
        if "profile" in run:
            by_title[f"Time by op: {run['case']}, {ENGINES[run['engine']]}"] = profile_table(run["profile"])
    return by_title


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the charts")
    parser.add_argument(
        "--peers",
        type=Path,
        default=Path(__file__).with_name("peers.json"),
        help='{"TRAINER": {"WORKLOAD": TOKENS_PER_S}}',
    )
    parser.add_argument(
        "--rivals",
        type=Path,
        default=Path(__file__).with_name("rivals.json"),
        help='{"TRAINER": {"SECONDS": LOSS}}',
    )
    parser.add_argument("--format", choices=("svg", "png"), default="svg")
    args = parser.parse_args()
    try:
        records = load(args.results)
        peers, rivals = (json.loads(path.read_text()) for path in (args.peers, args.rivals))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    args.out.mkdir(parents=True, exist_ok=True)
    for name, figure in charts(records, peers, rivals).items():
        figure.savefig(args.out / f"{name}.{args.format}", metadata={"Date": None})
    print("\n\n".join(f"### {title}\n\n{table}" for title, table in tables(records).items()))


if __name__ == "__main__":
    main()
