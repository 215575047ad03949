"""Java programs from Maven Central."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from harness.cache import get_cache_entry
from harness.processes import run

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>outbox</groupId><artifactId>test</artifactId><version>1</version>
<dependencies>{}</dependencies></project>"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def fetch_jars(coordinates: Sequence[str]) -> Path:
    """A directory with the jars of these group:artifact:version, and all that they need to run."""
    pom = POM.format("".join(DEPENDENCY.format(*each.split(":")) for each in coordinates))

    def fetch(directory: Path) -> None:
        (directory / "pom.xml").write_text(pom)
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=."]
        run(["mvn", "--batch-mode", "--quiet", *goal], cwd=directory)

    return get_cache_entry(f"jars-{zlib.crc32(pom.encode()):08x}", fetch)


def build_classpath(coordinates: Sequence[str]) -> str:
    """Put slf4j-simple first: the first logger on a class path is used, and this one needs no configuration."""
    return f"{fetch_jars(['org.slf4j:slf4j-simple:2.0.20'])}/*:{fetch_jars(coordinates)}/*"
