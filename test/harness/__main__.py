"""The harness commands of test/scripts/dev."""

import signal
import sys

from harness import Postgres, stage, suites

SUITES = {
    "regress": suites.run_regress,
    "isolation": suites.run_isolation,
    "pgtap": suites.run_pgtap,
    "psql": suites.run_psql,
}


def main(command: str, *arguments: str) -> bool:
    if command == "stage":
        print(stage(*arguments).directory)
        return True
    with Postgres() as server:
        if command == "psql":
            # Ctrl-C is meant for psql's query.
            signal.signal(signal.SIGINT, lambda *_: None)
        return SUITES[command](server, arguments)


sys.exit(0 if main(*sys.argv[1:]) else 1)
