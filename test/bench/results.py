"""A part's results. Every sample is kept, so that a page can combine parts that ran at different times."""

import json
import math
import statistics
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

# One measurement: a number for each column.
Measurement = Mapping[str, float]

# The column by which cases of all parts are ranked.
SLOWDOWN = "Times the baseline's cost"


@dataclass
class Table:
    title: str
    rows: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    def add(self, row: str, measurement: Measurement) -> None:
        for column, number in measurement.items():
            self.rows.setdefault(row, {}).setdefault(column, []).append(float(f"{number:.5g}"))

    def get_median(self, row: str, column: str) -> float:
        """Return NaN for a case that failed, so that only the ratios that use it are affected."""
        samples = self.rows.get(row, {}).get(column)
        return statistics.median(samples) if samples else math.nan

    def get_medians(self, prefix: str, column: str) -> list[float]:
        return [self.get_median(row, column) for row in self.rows if row.startswith(prefix)] or [math.nan]


@dataclass
class Target:
    """A value that must be at least limit or, with at_most, at most limit. None means that it was not measured."""

    name: str
    value: float | None
    limit: float
    goal: float | None = None
    at_most: bool = False
    unit: str = ""

    def __post_init__(self) -> None:
        if self.value is not None and not math.isfinite(self.value):
            self.value = None

    def meets_threshold(self, threshold: float | None) -> bool:
        if self.value is None or threshold is None:
            return False
        return self.value <= threshold if self.at_most else self.value >= threshold


@dataclass
class Result:
    part: str
    scale: float
    conditions: str
    tables: list[Table] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        name = self.part if self.scale == 1 else f"{self.part}-x{self.scale:g}"
        (directory / f"{name}.json").write_text(json.dumps(asdict(self), ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: Path) -> Result:
        saved = json.loads(path.read_text())
        tables = [Table(**each) for each in saved["tables"]]
        return cls(**saved | {"tables": tables, "targets": [Target(**each) for each in saved["targets"]]})


def compute_ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else math.nan


def format_number(number: float) -> str:
    """Three significant digits."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{round(rounded, 4):g}"
