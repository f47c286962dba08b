"""Formats experiment results as terminal text, JSON and HTML."""

from pathlib import Path

from shortlist.experiments.results import ExperimentResults
from shortlist.io.writers import write_text
from shortlist.reports.text_table import format_report, format_table

RESULTS_FILE, REPORT_FILE = "results.json", "report.html"


def format_text_report(results: ExperimentResults) -> str:
    """Format the decision, checks, comparisons and notes in `results` for a terminal."""
    check_rows = [(check.name, check.status, check.detail) for check in results.checks]
    tables = [format_table(["Check", "Status", "Detail"], check_rows)]
    if rows := [
        (row.metric, row.arm, row.against, str(row.effect), row.margin or "", row.finding)
        for row in results.comparisons
    ]:
        headers = ["Metric", "Arm", "Against", results.effect_header, "Margin", "Finding"]
        tables.append(format_table(headers, rows))
    summary = [results.decision.headline, results.decision.reason]
    return format_report(summary, tables, results.cautions + results.read)


def save_report(results: ExperimentResults, output_directory: Path) -> None:
    """Write `results` to `output_directory`, as JSON and as an HTML report."""
    # Imported here because Matplotlib is slow to load, and only the HTML report needs it.
    from shortlist.reports.charts import draw_interval_chart
    from shortlist.reports.page import render_template

    write_text(results.model_dump_json(indent=1), output_directory / RESULTS_FILE)
    primary_lifts = {
        f"{comparison.arm} against {comparison.against}": comparison.effect.lift
        for comparison in results.comparisons
        if comparison.role == "primary" and comparison.effect.lift
    }
    html = render_template(
        "experiment.html", results=results, lifts=primary_lifts, draw_chart=draw_interval_chart
    )
    write_text(html, output_directory / REPORT_FILE)
