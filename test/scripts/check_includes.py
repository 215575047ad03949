"""Check the dependencies between the directories and modules of src/, and that only sink/ knows a broker."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SOURCE = Path("src")

# Each of these layers may include those before it, and so may a directory that lists it.
BASE_LAYERS = ["util", "catalog", "shmem", "storage"]

# The other directories that each may include. Dependencies are direct: what those include does not count.
DEPENDENCIES = {
    "util": [],
    "catalog": ["util"],
    "shmem": ["catalog"],
    "storage": ["shmem"],
    "format": ["catalog"],
    "contract": ["catalog"],
    "emit": ["format", "contract", "storage"],
    "fdw": ["emit", "storage"],
    "attach": ["emit", "format", "storage"],
    "sink": ["format", "catalog"],
    "worker": ["shmem"],
    "retention": ["storage", "worker", "fdw"],
    "relay": ["sink", "format", "storage", "retention", "worker"],
    "monitor": ["attach", "sink", "storage", "worker"],
    "commands": [
        "monitor",
        "attach",
        "contract",
        "emit",
        "fdw",
        "format",
        "retention",
        "sink",
        "storage",
        "worker",
    ],
}

# Where code outside sink/ may name Kafka. Comments are not checked.
ALLOWED_KAFKA_NAMES = [
    # The default cluster's name, the wrapper's stored name, and the Connect formats.
    r'"kafka\\?"',
    r"\boutbox_kafka\b",
    r"org\.apache\.kafka\.connect",
    # The journal's stored column.
    r"\bin_kafka boolean\b",
    # The column comments of 1.0.0, which the migration replaces.
    r"The Kafka topic;|How often Kafka has",
]
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""", re.DOTALL)


def list_allowed_directories(directory: str) -> set[str]:
    allowed = {directory, *DEPENDENCIES[directory]}
    for index, layer in enumerate(BASE_LAYERS):
        if layer in allowed:
            allowed.update(BASE_LAYERS[:index])
    return allowed


def list_includes(file: Path) -> list[Path]:
    return [
        Path(name) for name in re.findall(r'^\s*#\s*include\s*["<](.*)[">]', file.read_text(), re.MULTILINE)
    ]


def list_own_includes(file: Path) -> list[Path]:
    """PostgreSQL has directories of the same names, so the name alone does not say whose a header is."""
    return [header for header in list_includes(file) if (SOURCE / header).exists() and header.parent.name]


def check_file(file: Path) -> Iterator[str]:
    name = file.relative_to(SOURCE)
    if "PG_VERSION_NUM" in file.read_text() and name != Path("compat.h"):
        yield "PG_VERSION_NUM belongs in compat.h"
    for header in list_includes(file):
        if header.name.startswith("rdkafka") and not name.is_relative_to("sink/kafka"):
            yield "only sink/kafka/ may include librdkafka"
        if not header.parent.name and header.name != "compat.h" and (file.parent / header).exists():
            yield f"{header} must be included by its path from src/"
    if not name.parent.name:
        return
    if name.parts[0] not in DEPENDENCIES:
        yield f"{name.parts[0]}/ is not a known directory"
        return
    for header in list_own_includes(file):
        if header.parts[0] not in list_allowed_directories(name.parts[0]):
            yield f"{name.parts[0]}/ may not include {header}"


def check_sink_isolation(file: Path) -> Iterator[str]:
    name = file.relative_to(SOURCE)
    for header in list_own_includes(file):
        is_sink_header = header.parent.parent == Path("sink")
        is_registration = name == Path("sink/registry.c") and header.name == "type.h"
        if is_sink_header and header.parent != name.parent and not is_registration:
            yield f"only {header.parent}/ may include {header}"
    if name.parts[0] == "sink":
        return
    code = COMMENT_OR_LITERAL.sub(lambda match: match[1] or " ", file.read_text())
    for line in code.splitlines():
        if "kafka" in re.sub("|".join(ALLOWED_KAFKA_NAMES), "", line).lower():
            yield f"only sink/ may name Kafka: {line.strip()}"


def check_cycles[Node](graph: dict[Node, set[Node]]) -> Iterator[str]:
    try:
        TopologicalSorter({node: targets - {node} for node, targets in graph.items()}).prepare()
    except CycleError as error:
        yield "cycle of includes: " + " <- ".join(map(str, error.args[1]))


def build_module_graph(files: list[Path]) -> dict[Path, set[Path]]:
    """A module is a source file together with its header. Those in contract/ recurse over schema trees."""
    graph: dict[Path, set[Path]] = {}
    for file in files:
        if file.is_relative_to(SOURCE / "contract"):
            continue
        targets = graph.setdefault(file.relative_to(SOURCE).with_suffix(""), set())
        targets.update(header.with_suffix("") for header in list_own_includes(file))
    return graph


def main() -> str:
    files = sorted(SOURCE.rglob("*.[ch]"))
    messages = [
        f"{file}: {message}"
        for file in files
        for check in (check_file, check_sink_isolation)
        for message in check(file)
    ]
    messages += check_cycles({directory: list_allowed_directories(directory) for directory in DEPENDENCIES})
    messages += check_cycles(build_module_graph(files))
    return "\n".join(messages)


sys.exit(main() or 0)
