"""The benchmark's Markdown tables."""

import statistics
import textwrap
from typing import Any

from entry import table

Row = dict[str, dict[str, Any]]  # engine -> figure -> value
Results = dict[str, Row]

# Key, title, factor to the title's unit, and whether ratios mean anything.
FIGURES = [
    ("latency_s", "Steady latency (ms)", 1e3, True),
    ("startup_s", "Process start to first result (s)", 1, True),
    ("load_s", "Import and load (s); some engines compile here", 1, False),
    ("compile_s", "Compile time: first call minus steady latency (ms)", 1e3, False),
    ("peak_rss_mib", "Peak resident memory (MiB)", 1, True),
]


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def geomean(values: list[float]) -> str:
    return f"{statistics.geometric_mean(values):.2f} (n={len(values)})" if values else "-"


def figure_table(results: Results, engines: list[str], key: str, factor: float, ratios: bool) -> str:
    ours = ratios and "tensorkiln" in engines
    over_best: dict[str, list[float]] = {engine: [] for engine in engines}
    over_xla: list[float] = []
    rows = []
    for name, row in results.items():
        values = {engine: result[key] for engine, result in row.items() if result["status"] == "ok"}
        cells = [number(values[e] * factor) if e in values else row[e]["status"].upper() for e in engines]
        best = min((engine for engine in values if engine != "tensorkiln"), key=values.__getitem__, default=None)
        if ratios and best:
            for engine, value in values.items():
                over_best[engine].append(value / values[best])
        if ours:
            cells += ["-", "-"]
            if "tensorkiln" in values and "xla" in values:
                over_xla.append(values["tensorkiln"] / values["xla"])
                cells[-2] = f"{over_xla[-1]:.2f}"
            if "tensorkiln" in values and best:
                cells[-1] = f"{over_best['tensorkiln'][-1]:.2f} ({best})"
        rows.append([name, *cells])
    if ratios:
        rows.append(["geomean / best peer", *(geomean(over_best[engine]) for engine in engines)])
    if ours:
        rows[-1] += [geomean(over_xla), geomean(over_best["tensorkiln"])]
    return table(["entry", *engines, *(["tensorkiln / xla", "tensorkiln / best peer"] if ours else [])], rows)


def report(results: Results, engines: list[str]) -> str:
    parts = ["\nLower is better. A geomean covers the n entries that both sides got right."]
    for key, title, factor, ratios in FIGURES:
        parts += [f"### {title}", figure_table(results, engines, key, factor, ratios)]
    problems = [
        f"- {name} on {engine}, {result['status']}: {textwrap.shorten(result['reason'], 240)}"
        for name, row in results.items()
        for engine, result in row.items()
        if result["status"] != "ok"
    ]
    if problems:
        parts += ["### Not timed", "\n".join(problems)]
    return "\n\n".join(parts)
