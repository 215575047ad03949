"""Shifting the system clock that a PostgreSQL server sees."""

from pathlib import Path

from harness.postgres import Postgres
from harness.processes import run


class Clock:
    """The time of day of one server. It takes effect at the server's next start."""

    def __init__(self, server: Postgres, days: int = 0) -> None:
        self._file = server.directory / "clock"
        self.set_offset(days)
        library = server.directory / "clock.so"
        run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-ldl"])
        server.variables |= {"LD_PRELOAD": str(library), "CLOCK_FILE": str(self._file)}

    def set_offset(self, days: int) -> None:
        """Set the offset from the real time."""
        temporary_file = self._file.with_suffix(".new")
        temporary_file.write_text(str(days * 24 * 3600))
        temporary_file.rename(self._file)
