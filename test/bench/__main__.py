"""Runs the named parts, prints what they measured, and writes it into the manual."""

import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bench import chart, report
from bench.environment import BenchEnvironment, Options, Run
from bench.parts import (
    cancel,
    contracts,
    endurance,
    exactly_once,
    formats,
    headline,
    links,
    operations,
    progress,
    reads,
    routes,
    scale,
    schedule,
    shapes,
)
from bench.results import Result
from harness.cache import CHECKOUT

HEADLINE = [headline.drain, headline.writers, headline.latency, headline.emit]
FEATURES = [exactly_once.exactly_once, formats.formats, contracts.contracts, operations.held]
LARGE = [operations.operations, progress.progress, scale.scale, schedule.schedule, cancel.cancel]
WIDE = [routes.routes, shapes.shapes, links.links, links.compression, reads.reads]
LONG = [endurance.endurance, endurance.endurance_poller]

Part = Callable[[Run], None]
PARTS: Mapping[str, Part] = {part.__name__: part for part in HEADLINE + FEATURES + LARGE + WIDE + LONG}
GROUPS: Mapping[str, Sequence[Part]] = {
    "default": HEADLINE + FEATURES + LARGE,
    "headline": HEADLINE,
    "features": FEATURES,
    "wide": WIDE + LARGE,
    "all": HEADLINE + FEATURES + LARGE + WIDE,
    "report": [],
}
RECORDED_SCALES = (1, 10)
RESULTS, PAGE, CHART = "test/bench/results", "docs/performance.md", "docs/performance.svg"


def choose_parts(arguments: Sequence[str]) -> list[str]:
    names = " ".join(arguments).lower().replace(",", " ").replace("-", "_").split() or ["default"]
    if unknown := [name for name in names if name not in PARTS and name not in GROUPS]:
        sys.exit(f"There is no part {unknown[0]}.\nParts: {' '.join(PARTS)}\nGroups: {' '.join(GROUPS)}")
    chosen = (part.__name__ for name in names for part in (GROUPS[name] if name in GROUPS else [PARTS[name]]))
    return list(dict.fromkeys(chosen))


def read_options() -> Options:
    usage = "SCALE is a positive number, REPEATS a count, FSYNC on or off, and KAFKA_OPTIONS a JSON object."
    variables = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    try:
        options = Options(
            float(variables.get("SCALE", 1)),
            int(variables["REPEATS"]) if "REPEATS" in variables else None,
            {"on": True, "off": False}[variables.get("FSYNC", "on").lower()],
            {**json.loads(variables.get("KAFKA_OPTIONS", "{}"))},
        )
    except KeyError, TypeError, ValueError:
        sys.exit(usage)
    if not options.scale > 0 or (options.repeats is not None and options.repeats < 1):
        sys.exit(usage)
    return options


def prepare_output_directory(options: Options) -> Path:
    """Return the checkout for a run with default options at a recorded scale, and otherwise a trial directory."""
    if options.scale in RECORDED_SCALES and not options.kafka:
        return CHECKOUT
    trial_directory = Path(os.environ["OUTBOX_CACHE"], f"bench-trial-{CHECKOUT.name}")
    shutil.rmtree(trial_directory, ignore_errors=True)
    (trial_directory / PAGE).parent.mkdir(parents=True)
    shutil.copyfile(CHECKOUT / PAGE, trial_directory / PAGE)
    return trial_directory


def write_pages(root: Path) -> None:
    """Write the manual's tables and chart from the latest results of every part."""
    saved = [Result.load(file) for file in (root / RESULTS).glob("*.json")]
    results = [each for name in PARTS for each in sorted(saved, key=lambda r: r.scale) if each.part == name]
    headline_parts = {part.__name__ for part in HEADLINE}
    headline_results: dict[str, Result] = {}
    sections: dict[str, list[str]] = {}
    for result in results:
        is_headline_result = (
            result.part in headline_parts and headline_results.setdefault(result.part, result) is result
        )
        sections.setdefault(result.part, []).append(
            report.format_part(result, with_targets=not is_headline_result)
        )

    blocks = {name: "\n\n".join(texts) for name, texts in sections.items()} | {
        "targets": report.format_targets(list(headline_results.values())),
        "headline": report.format_headline(list(headline_results.values())),
        "worst": report.format_worst_cases(results),
        "conditions": report.format_conditions(results),
    }
    for page in filter(Path.exists, [root / PAGE, root / "README.md"]):
        report.fill_page(page, blocks)
    if panels := headline.build_panels(headline_results):
        (root / CHART).write_text(chart.draw(panels, headline.OUTBOX))


def run_part(env: BenchEnvironment, name: str, root: Path) -> Result:
    print(f"== {name}", flush=True)
    started = time.monotonic()
    result = Result(name, env.options.scale, env.conditions)
    run = Run(env, result)
    with run.catch_failure("cleaning up"), run, run.catch_failure(name):
        PARTS[name](run)
    print(f"\n{report.format_part(result)}\n\n{name} took {time.monotonic() - started:.0f} s.\n", flush=True)
    if any(table.rows for table in result.tables):
        result.save(root / RESULTS)
        write_pages(root)
    return result


def main() -> int:
    names, options = choose_parts(sys.argv[1:]), read_options()
    root = prepare_output_directory(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    env = BenchEnvironment(options)
    with env.cleanup:
        results = [run_part(env, name, root) for name in names]
        write_pages(root)
        summary = (
            [report.format_targets(results), report.format_worst_cases(results)] if len(results) > 1 else []
        )
        failures = [f"FAILED {result.part}: {failure}" for result in results for failure in result.failures]
        print(
            *filter(None, [*summary, "\n".join(failures), f"The figures are in {root / PAGE}."]), sep="\n\n"
        )
    return 1 if failures else 0


sys.exit(main())
