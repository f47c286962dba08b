"""Charts as SVG data URLs. They are embedded as images, so they cannot run scripts in the page."""

import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shortlist.metrics.uncertainty import Interval

BLUE, GRAY, ORANGE = "#1f5fbf", "#9aa5b1", "#d9822b"
WIDTH_INCHES, INCHES_PER_ROW = 8.5, 0.27
MAX_LABEL_CHARACTERS = 44

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shortlist",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "legend.frameon": False,
}


def draw_bar_chart(
    series: dict[str, dict[str, float]], x_label: str, highlight: str | None = None
) -> str:
    """Return the data URL of a horizontal bar chart, with `x_label` on the value axis.

    `series` maps one or two series names to {category: value}, with the same categories in each. If
    `highlight` names a category, the bars of all other categories are gray. If it is None, every
    bar has the color of its series.
    """
    categories, bar_height = list(next(iter(series.values()))), 0.8 / len(series)
    with _create_axes(len(categories) * (1 + len(series)) / 2, x_label) as axes:
        for index, (values, color) in enumerate(zip(series.values(), (BLUE, GRAY), strict=False)):
            positions = np.arange(len(categories)) + bar_height * (index - (len(series) - 1) / 2)
            colors = [color if highlight in (None, name) else GRAY for name in categories]
            container = axes.barh(positions, list(values.values()), bar_height, color=colors)
            axes.bar_label(container, fmt="%.4f", padding=3, fontsize=8)
        if len(series) > 1:
            _add_legend(axes, axes.containers, series)
        axes.margins(x=0.1)
        return _encode_row_chart(axes, categories)


def draw_interval_chart(lifts: dict[str, Interval], x_label: str) -> str:
    """Return the data URL of a chart with one row for each interval in `lifts`.

    `x_label` labels the value axis. Intervals that contain zero are gray.
    """
    with _create_axes(len(lifts), x_label) as axes:
        axes.axvline(0, color="black", linewidth=0.7)
        for row, lift in enumerate(lifts.values()):
            color = BLUE if lift.sign else GRAY
            axes.plot([lift.low, lift.high], [row, row], color=color, linewidth=2)
            axes.plot(lift.value, row, "o", color=color)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        return _encode_row_chart(axes, list(lifts))


def draw_line_chart(
    series: Mapping[str, Sequence[tuple[float, float]]], x_label: str, y_label: str
) -> str:
    """Return the data URL of a line chart of up to three named `series` of (x, y) points.

    `x_label` and `y_label` label the axes.
    """
    with _create_axes(10, x_label) as axes:
        for points, color in zip(series.values(), (BLUE, ORANGE, GRAY), strict=False):
            axes.plot(*np.transpose(points), "o-", color=color)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_ylabel(y_label)
        _add_legend(axes, axes.lines, series)
        return _encode_data_url(axes.figure)


@contextmanager
def _create_axes(row_count: float, x_label: str) -> Iterator[Axes]:
    with rc_context(_STYLE), warnings.catch_warnings():
        # The browser renders the text, and its fonts may have glyphs that Matplotlib's fonts lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        size = (WIDTH_INCHES, 0.9 + INCHES_PER_ROW * row_count)
        yield Figure(size, layout="constrained").add_subplot(xlabel=x_label)


def _add_legend(axes: Axes, handles: Any, names: Iterable[str]) -> None:
    labels = list(map(_format_label, names))
    axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(labels))


def _encode_row_chart(axes: Axes, row_names: list[str]) -> str:
    """Label the rows from top to bottom, and return the chart's data URL."""
    axes.set_yticks(range(len(row_names)), list(map(_format_label, row_names)))
    axes.set_ylim(max(len(row_names), 1) - 0.4, -0.6)
    return _encode_data_url(axes.figure)


def _format_label(text: str) -> str:
    label = "".join(character if character.isprintable() else " " for character in text)
    return label if len(label) <= MAX_LABEL_CHARACTERS else label[: MAX_LABEL_CHARACTERS - 1] + "…"


def _encode_data_url(figure: Any) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
