"""Renders an evaluation as a terminal table, as JSON and as an HTML page."""

import os
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

import polars as pl

from shortlist.evaluation.results import EvaluationResults
from shortlist.io.writers import write_table, write_text
from shortlist.recommender.summary import TWO_STAGE
from shortlist.reports import charts
from shortlist.reports.page import render_template
from shortlist.reports.text_table import format_report, format_table

RESULTS_FILE, REPORT_FILE, LISTS_FILE = "results.json", "report.html", "two-stage.parquet"
MAX_PLOTTED_FEATURES = 20


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The `results` of `shortlist.evaluate`, and the model's test `lists` from the first seed."""

    results: EvaluationResults
    lists: pl.DataFrame

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write the results, the lists and the HTML report to `directory`."""
        results = self.results
        write_text(results.model_dump_json(indent=1), Path(directory, RESULTS_FILE))
        write_table(self.lists, Path(directory, LISTS_FILE))
        images = _plot_charts(results)
        html = render_template("evaluation.html", results=results, charts=images, model=TWO_STAGE)
        write_text(html, Path(directory, REPORT_FILE))

    def __repr__(self) -> str:
        results, rows, k = self.results, [], self.results.protocol["k"]
        metrics = [f"{name}@{k}" for name in ("ndcg", "map", "recall", "coverage")]
        for name, system in results.systems.items():
            cells = [f"{system.metrics[metric]:.4f}" for metric in metrics]
            cells[0] += "" if system.seed_sd is None else f" ± {system.seed_sd:.4f}"
            rows.append([name, *cells, str(system.model_lift or "")])
        table = format_table(["System", *map(str.upper, metrics), "Model's lift [95%]"], rows)
        return format_report([results.verdict], [table], results.cautions)


def _plot_charts(results: EvaluationResults) -> dict[str, str]:
    """Return each chart of the HTML report as a data URL, by name."""
    metric, systems, names = results.metric.upper(), results.systems, (TWO_STAGE, results.rival)
    values = {name: system.metrics[results.metric] or 0 for name, system in systems.items()}
    slices = {name: {row.name: row.values[name] or 0 for row in results.slices} for name in names}
    recalls = {
        kind: {source: recall[kind] for source, recall in results.recall.items()}
        for kind in ("own", "unique")
    }
    images = {
        "systems": charts.draw_bar_chart({metric: values}, metric, highlight=TWO_STAGE),
        "slices": charts.draw_bar_chart(slices, metric),
        "recall": charts.draw_bar_chart(recalls, "Share of test targets retrieved"),
    }
    if len(results.periods) > 1:
        series = {name: list(enumerate(systems[name].by_period, 1)) for name in names}
        images["periods"] = charts.draw_line_chart(series, "Test period", metric)
    for stage, ablations in results.ablations.items():
        lifts = [(name, ablation.lift) for name, ablation in ablations.items() if ablation.lift]
        lifts.sort(key=lambda entry: entry[1].value)
        images[stage] = charts.draw_interval_chart(dict(lifts), f"Change in {metric} when omitted")
    if gains := dict(islice(results.importance.items(), MAX_PLOTTED_FEATURES)):
        images["importance"] = charts.draw_bar_chart({"gain": gains}, "Share of the split gain")
    if results.curve:
        curves = {
            f"{count} candidates": [(point.milliseconds, point.value) for point in points]
            for count, points in groupby(results.curve, lambda point: round(point.candidates))
        }
        images["curve"] = charts.draw_line_chart(curves, "Median request latency (ms)", metric)
    return images
