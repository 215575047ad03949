"""A tablespace with a size limit, which needs no privileges."""

from contextlib import suppress
from pathlib import Path

from psycopg.sql import SQL, Identifier

from harness.postgres import Postgres
from harness.processes import chown_to_server, run


class Disk:
    """The tablespace "limited" of a running server, which this restarts. The WAL is outside it.

    A database in it: server.create_database(options=Disk.DATABASE_OPTIONS).
    """

    TABLESPACE = "limited"
    DATABASE_OPTIONS = f"TABLESPACE {TABLESPACE}"

    def __init__(self, server: Postgres) -> None:
        self._directory = (server.directory / "tablespace").resolve()
        self._limit_file = server.directory / "disk_limit"
        self._directory.mkdir()
        chown_to_server(self._directory)
        library = server.directory / "disk.so"
        run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-ldl"])
        server.variables |= {
            "LD_PRELOAD": f"{server.variables.get('LD_PRELOAD', '')} {library}".strip(),
            "DISK_DIRECTORY": str(self._directory),
            "DISK_LIMIT_FILE": str(self._limit_file),
        }
        server.restart()
        server.admin.execute(
            SQL("CREATE TABLESPACE {} LOCATION {}").format(Identifier(self.TABLESPACE), str(self._directory))
        )

    def measure_usage(self) -> int:
        """The bytes of the tablespace's files."""
        used_bytes = 0
        for path in self._directory.rglob("*"):
            with suppress(FileNotFoundError):
                used_bytes += path.stat().st_size if path.is_file() else 0
        return used_bytes

    def set_limit(self, limit_bytes: int) -> None:
        """Make a write fail with ENOSPC if it would take the usage past limit_bytes."""
        temporary_file = self._limit_file.with_suffix(".new")
        temporary_file.write_text(str(limit_bytes))
        temporary_file.rename(self._limit_file)

    def fill(self, free_bytes: int = 0) -> None:
        """Set the limit to the current usage plus free_bytes."""
        self.set_limit(self.measure_usage() + free_bytes)

    def remove_limit(self) -> None:
        self._limit_file.unlink(missing_ok=True)
