"""Faults that end a few injections after they begin, so that they overlap."""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

Fault = Callable[[], object]


class ActiveFaults:
    """At most one fault is active for each subject, such as "broker" or "network"."""

    def __init__(self, rng: random.Random) -> None:
        self._random = rng
        self._injection_count = 0
        self._faults: dict[str, tuple[int, ExitStack]] = {}

    def begin(self, subject: str, fault: AbstractContextManager[object], duration: int = 0) -> None:
        """Enter fault for the next `duration` injections (default 1 to 3), after ending that of subject."""
        self.end(subject)
        stack = ExitStack()
        stack.enter_context(fault)
        self._faults[subject] = (self._injection_count + 1 + (duration or self._random.randint(1, 3)), stack)

    def end(self, *subjects: str) -> None:
        for subject in subjects:
            if subject in self._faults:
                self._faults.pop(subject)[1].close()

    def end_all(self) -> None:
        """End every fault, even if ending one raises an exception."""
        with ExitStack() as stack:
            for subject in self._faults:
                stack.callback(self.end, subject)

    def record_injection(self) -> None:
        """Count an injection, and end the faults whose duration has passed."""
        self._injection_count += 1
        self.end(*[subject for subject, (end, _) in self._faults.items() if end <= self._injection_count])

    def list_subjects(self) -> list[str]:
        return list(self._faults)
