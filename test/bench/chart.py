"""Panels of horizontal bars, as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from bench.results import Table, format_number

PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH = 440, 178, 180
MARGIN, TITLE_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 16, 30, 23, 15
PANELS_PER_ROW = 2
HIGHLIGHT_COLOR, DEFAULT_COLOR = "#2166ac", "#a6adb4"
# A bar longer than this multiple of the second longest is truncated, so that the others stay readable.
OUTLIER_FACTOR = 8


@dataclass(frozen=True)
class Panel:
    title: str
    table: Table
    column: str

    @property
    def bars(self) -> dict[str, float]:
        rows = self.table.rows
        return {name: self.table.get_median(name, self.column) for name in rows if self.column in rows[name]}


def _get_axis_maximum(values: Sequence[float]) -> float:
    longest, *rest = sorted(values, reverse=True)
    return 1.3 * rest[0] if len(rest) > 1 and longest > OUTLIER_FACTOR * rest[0] else longest


def _draw_panel(panel: Panel, left: int, top: int, highlighted_name: str) -> list[str]:
    shapes = [f'<text x="{left}" y="{top + 14}" font-weight="bold">{escape(panel.title)}</text>']
    axis_maximum, start = _get_axis_maximum(list(panel.bars.values())), left + LABEL_WIDTH
    for number, (name, value) in enumerate(panel.bars.items()):
        y = top + TITLE_HEIGHT + number * ROW_HEIGHT
        length = max(1, round(BAR_WIDTH * min(value / axis_maximum, 1)))
        color = HIGHLIGHT_COLOR if name == highlighted_name else DEFAULT_COLOR
        shapes += [
            f'<text x="{start - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{start}" y="{y}" width="{length}" height="{BAR_HEIGHT}" fill="{color}"/>',
            f'<text x="{start + length + 6}" y="{y + 12}">{format_number(value)}</text>',
        ]
        if value > axis_maximum:
            cut = f"M{start + length - 16} {y - 1}l-6 {BAR_HEIGHT + 2}"
            shapes.append(f'<path d="{cut}" stroke="white" stroke-width="5"/>')
    return shapes


def draw(panels: Sequence[Panel], highlighted_name: str) -> str:
    """Return the SVG document. Bars named highlighted_name get HIGHLIGHT_COLOR."""
    shapes, top = [], MARGIN
    for first in range(0, len(panels), PANELS_PER_ROW):
        row_panels = panels[first : first + PANELS_PER_ROW]
        for number, panel in enumerate(row_panels):
            shapes += _draw_panel(panel, MARGIN + number * PANEL_WIDTH, top, highlighted_name)
        top += TITLE_HEIGHT + max(len(panel.bars) for panel in row_panels) * ROW_HEIGHT + MARGIN
    size = f'width="{PANELS_PER_ROW * PANEL_WIDTH + MARGIN}" height="{top}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" role="img">',
            f"<title>{escape('; '.join(panel.title for panel in panels))}</title>",
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
