"""A PostgreSQL server's log, and the lines that must never appear in it."""

import re
from pathlib import Path

from harness.waiting import wait_until

FAILURE_PATTERN = re.compile(
    r"was terminated by signal|PANIC:|TRAP:|Sanitizer|runtime error:"
    r"|WARNING: .*(leak|still referenced|was not closed|still active|left non-empty|you don't own a lock"
    r"|problem in alloc set|write past chunk end)"
)


class ServerLog:
    """What the server has logged since the last check(): on a shared server, during this test."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._start = 0
        self._expected: list[str] = []
        path.touch()

    @property
    def text(self) -> str:
        with self.path.open(errors="replace") as file:
            file.seek(self._start)
            return file.read()

    def wait_for(self, pattern: str) -> re.Match[str]:
        return wait_until(lambda: re.search(pattern, self.text), f"{pattern!r} in the server log")

    def expect(self, pattern: str) -> None:
        """Make the next check() ignore lines that match pattern."""
        self._expected.append(pattern)

    def expect_kill(self) -> None:
        self.expect("was terminated by signal 9")

    def check(self) -> None:
        """Fail if there was an unexpected crash or leak. Either way, skip the text logged so far from now on."""
        lines, expected = self.text.splitlines(), self._expected
        self._start, self._expected = self.path.stat().st_size, []
        for number, line in enumerate(lines):
            if FAILURE_PATTERN.search(line) and not any(re.search(pattern, line) for pattern in expected):
                context = "\n".join(lines[max(number - 10, 0) : number + 40])
                raise AssertionError(f"the server log shows a crash or a leak: {line}\n\n{context}")
