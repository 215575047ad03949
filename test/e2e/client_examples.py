"""The code blocks of docs/clients.md, and the programs in test/clients/ that run them."""

import re
from pathlib import Path

from harness.cache import CHECKOUT

PROGRAMS = CHECKOUT / "test" / "clients"


def read_examples(heading: str) -> list[str]:
    """The code blocks between a heading and the next one."""
    text = (CHECKOUT / "docs" / "clients.md").read_text()
    section = re.split(r"\n##+ ", text.split(f"## {heading}\n")[1])[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def write_program(name: str, heading: str, directory: Path) -> Path:
    """Copy a program, with the examples in place of its markers."""
    blocks = read_examples(heading)
    path = directory / name
    path.write_text(
        re.sub(r"(?://|#) EXAMPLE (\d)", lambda match: blocks[int(match[1])], (PROGRAMS / name).read_text())
    )
    return path
