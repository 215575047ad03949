"""The SQL test suites. Each function runs the named tests, or all, and returns whether they passed."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.cache import CHECKOUT
from harness.postgres import Postgres
from harness.processes import Command, run


def _select_files(pattern: str, names: Sequence[str]) -> list[Path]:
    """The files that match pattern, where * is one of names. A name may be given as a path."""
    if names:
        return [CHECKOUT / pattern.replace("*", Path(name).stem) for name in names]
    return sorted(file for file in CHECKOUT.glob(pattern) if not file.name.startswith("outbox--"))


def _run_driver(server: Postgres, driver: str, tests: list[Path], inputs: Path, outputs: Path) -> bool:
    program = server.installation.get_original_path("pgxs").parents[1] / "test" / driver
    options = [
        f"--bindir={server.installation.get_path('bindir')}",
        f"--inputdir={inputs}",
        f"--outputdir={outputs}",
    ]
    names = [test.stem for test in tests]
    result = run([program, *options, *names], cwd=CHECKOUT, env=server.environment, check=False)
    print(result.stdout + result.stderr, end="")
    if (diff_file := outputs / "regression.diffs").exists():
        print(diff_file.read_text(errors="replace"))
    return result.returncode == 0


def run_regress(server: Postgres, names: Sequence[str]) -> bool:
    """sql/NAME.sql against expected/NAME.out, all in one database. The output is left in results/."""
    return _run_driver(server, "regress/pg_regress", _select_files("sql/*.sql", names), CHECKOUT, CHECKOUT)


def run_isolation(server: Postgres, names: Sequence[str]) -> bool:
    """test/isolation/specs/NAME.spec against expected/NAME.out beside it. The output is left in output_iso/."""
    tests = _select_files("test/isolation/specs/*.spec", names)
    inputs, outputs = CHECKOUT / "test/isolation", CHECKOUT / "output_iso"
    return _run_driver(server, "isolation/pg_isolation_regress", tests, inputs, outputs)


def run_pgtap(server: Postgres, names: Sequence[str]) -> bool:
    """test/pgtap/NAME.sql, each in a new database that has the extensions pgtap and outbox."""
    results = [_run_pgtap_file(server, file) for file in _select_files("test/pgtap/*.sql", names)]
    return all(results)


def _run_pgtap_file(server: Postgres, file: Path) -> bool:
    server.create_database("pgtap").execute("CREATE EXTENSION pgtap; CREATE EXTENSION outbox")
    psql: Command = [
        server.installation.get_program_path("psql"),
        "-XqAt",
        "--set=ON_ERROR_STOP=1",
        "--file",
        file,
        "pgtap",
    ]
    result = run(psql, cwd=CHECKOUT, env=server.environment, check=False)
    server.wait_ready()
    server.drop_database("pgtap")
    return check_tap_output(file.name, result)


def check_tap_output(name: str, result: subprocess.CompletedProcess[str]) -> bool:
    """Print a summary of psql's run of a pgTAP script, and return whether it passed."""
    passed_count = len(re.findall(r"^ok \d+", result.stdout, re.MULTILINE))
    plans = re.findall(r"^1\.\.(\d+)$", result.stdout, re.MULTILINE)
    failures = re.findall(r"^(?:not ok|#).*\n", result.stdout, re.MULTILINE)
    succeeded = (
        result.returncode == 0
        and passed_count > 0
        and plans == [str(passed_count)]
        and "\nnot ok" not in result.stdout
    )
    print(f"{'ok' if succeeded else 'FAILED':6} {name}: {passed_count} of {plans[0] if plans else 'no plan'}")
    if not succeeded:
        print("".join(failures) + result.stderr)
    return succeeded


def run_psql(server: Postgres, arguments: Sequence[str]) -> bool:
    """psql in a scratch database that has the extension."""
    database = server.create_database("scratch")
    database.execute("CREATE EXTENSION outbox")
    return (
        subprocess.call([server.installation.get_program_path("psql"), "-X", "-d", database.dsn, *arguments])
        == 0
    )
