"""Results as Markdown, for the terminal and for the marked blocks of a page."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.results import SLOWDOWN, Result, Table, Target, format_number

BLOCK_PATTERN = re.compile(r"(<!-- bench (\w+) -->\n).*?(<!-- /bench -->)", re.DOTALL)
WORST_CASE_COUNT = 5


def _format_grid(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. Padded, to be read in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in rows]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_cell(samples: Sequence[float]) -> str:
    """The median, and half the range."""
    if not samples:
        return ""
    median = statistics.median(samples)
    if median == 0 or min(samples) == max(samples):
        return format_number(median)
    return f"{format_number(median)} ±{(max(samples) - min(samples)) / 2 / abs(median):.0%}"


def _format_table(table: Table) -> str:
    rows = [
        [name, *(_format_cell(row.get(column, [])) for column in table.columns)]
        for name, row in table.rows.items()
    ]
    return _format_grid([[table.title, *table.columns], *rows])


def _build_target_row(target: Target) -> list[str]:
    def format_value(number: float | None, bound: str = "") -> str:
        return "" if number is None else f"{bound}{format_number(number)}{target.unit}"

    bound = "≤ " if target.at_most else "≥ "
    verdict = (
        "goal met"
        if target.meets_threshold(target.goal)
        else "met"
        if target.meets_threshold(target.limit)
        else "MISSED"
    )
    if target.value is None:
        verdict = "no figure"
    return [
        target.name,
        format_value(target.value),
        format_value(target.limit, bound),
        format_value(target.goal, bound),
        verdict,
    ]


def format_targets(results: Sequence[Result]) -> str:
    rows = [_build_target_row(target) for result in results for target in result.targets]
    return _format_grid([["Target", "Measured", "Limit", "Goal", ""], *rows]) if rows else ""


def format_headline(results: Sequence[Result]) -> str:
    """The targets' figures alone."""
    rows = [_build_target_row(target)[:2] for result in results for target in result.targets]
    return _format_grid([["Ratio within one run", "Measured"], *rows]) if rows else ""


def format_worst_cases(results: Sequence[Result]) -> str:
    """The cases that compare worst with their baselines."""
    cases = [
        (table.get_median(name, SLOWDOWN), f"{result.part} ×{result.scale:g}: {name}")
        for result in results
        for table in result.tables
        for name, row in table.rows.items()
        if SLOWDOWN in row
    ]
    rows = [
        [name, format_number(slowdown)] for slowdown, name in sorted(cases, reverse=True)[:WORST_CASE_COUNT]
    ]
    return _format_grid([["Case", SLOWDOWN], *rows]) if rows else ""


def format_conditions(results: Sequence[Result]) -> str:
    parts: dict[str, list[str]] = {}
    for result in results:
        parts.setdefault(result.conditions, []).append(f"`{result.part}`")
    return "\n".join(f"- {', '.join(dict.fromkeys(names))}: {text}" for text, names in parts.items())


def format_part(result: Result, with_targets: bool = True) -> str:
    blocks = [f"At {result.scale:g} times the size:" if result.scale != 1 else ""]
    blocks += [_format_table(table) for table in result.tables if table.rows]
    blocks.append(format_targets([result]) if with_targets else "")
    blocks.append("\n".join(f"- Failed: {failure}" for failure in result.failures))
    return "\n\n".join(filter(None, blocks))


def fill_page(page: Path, blocks: Mapping[str, str]) -> None:
    """Replace the text between <!-- bench NAME --> and <!-- /bench --> with blocks[NAME], if that is not empty."""

    def replace_block(match: re.Match[str]) -> str:
        return f"{match[1]}\n{blocks[match[2]]}\n\n{match[3]}" if blocks.get(match[2]) else match[0]

    page.write_text(BLOCK_PATTERN.sub(replace_block, page.read_text()))
