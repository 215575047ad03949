"""The small C programs in c/, which use little CPU and so do not disturb the measurement."""

import functools
import subprocess
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness.cache import get_cache_entry
from harness.processes import Command, run

SOURCES = Path(__file__).with_name("c")
PACKAGES = {"consumer": ["rdkafka"], "producer": ["rdkafka"], "poller": ["rdkafka", "libpq"], "link": []}


@functools.cache
def build_program(name: str) -> Path:
    source = SOURCES / f"{name}.c"
    flags = run(["pkg-config", "--cflags", "--libs", *PACKAGES[name]]).stdout if PACKAGES[name] else ""
    command: Command = [
        "gcc",
        "-O2",
        "-Wall",
        "-D_GNU_SOURCE",
        "-pthread",
        source,
        "-o",
        name,
        *flags.split(),
    ]
    inputs = b"".join(file.read_bytes() for file in [source, *sorted(SOURCES.glob("*.h"))])
    version = zlib.crc32(inputs + flags.encode())
    return (
        get_cache_entry(f"bench-{name}-{version:08x}", lambda directory: run(command, cwd=directory)) / name
    )


def format_arguments(properties: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in properties.items()]


@contextmanager
def open_program(name: str, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    """Run a program with pipes on stdin and stdout, and kill it when the block ends."""
    command = [str(build_program(name)), *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()
