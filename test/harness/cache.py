"""Downloads and builds, kept outside the checkout and shared by all checkouts of a user."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


@contextmanager
def lock_cache_entry(name: str) -> Iterator[Path]:
    """Lock a cache entry exclusively during the block, and yield its path."""
    if "OUTBOX_CACHE" not in os.environ:
        raise RuntimeError("OUTBOX_CACHE is not set: run this through test/scripts/dev")
    entry = Path(os.environ["OUTBOX_CACHE"], name)
    with open(f"{entry}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield entry


def get_cache_entry(name: str, fill: Callable[[Path], object]) -> Path:
    """Return the cache directory `name`. Unless an earlier run completed it, fill() populates it first."""
    with lock_cache_entry(name) as directory:
        if not (directory / ".complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            fill(directory)
            (directory / ".complete").touch()
    return directory
