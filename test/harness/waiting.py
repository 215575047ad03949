"""Polling with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test waits this long, so it allows for a busy machine.
DEFAULT_TIMEOUT = 60.0


def wait_until(
    condition: Callable[[], T | None], what: str = "a condition", timeout: float = DEFAULT_TIMEOUT
) -> T:
    """Call condition until its result is true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
