"""A private copy of a PostgreSQL installation, with the working tree's extension in it.

PostgreSQL finds its libraries and extensions relative to its own executable. So a copy of the programs, beside
links to everything else, is an installation that we can add to without touching the original.
"""

import ctypes
import filecmp
import functools
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.cache import CHECKOUT, get_cache_entry, lock_cache_entry
from harness.processes import Command, chown_to_server, run

FLAVOUR_FLAGS = {
    "plain": "",
    "testing": "-DOUTBOX_TESTING",
    "unoptimised": "-DOUTBOX_TESTING -O0 -g0",
    "coverage": "-DOUTBOX_TESTING -O0 --coverage",
    "strict": "-DOUTBOX_TESTING -Werror",
}
# conda-forge's builds record a compiler that is not installed, and options that only it knows.
CONDA_CFLAGS = "-O2 -g -Wall -Wshadow=compatible-local -fno-strict-aliasing -fwrapv -fPIC"
# Raise this to have existing copies made again.
LAYOUT = 1
RELEASE_1_0 = "8be4b6e"
BUILD_INPUTS = ["Makefile", "outbox.control", "src/**/*.[ch]", "sql/*/*.sql"]


@dataclass(frozen=True)
class Installation:
    pg_config: str
    directory: Path

    def get_original_path(self, item: str) -> Path:
        """What the original's pg_config says for bindir, sharedir, pkglibdir and so on."""
        return Path(_run_pg_config(self.pg_config, item))

    def get_path(self, item: str) -> Path:
        """The same directory in the copy."""
        return self.directory / "root" / self.get_original_path(item).relative_to("/")

    def get_program_path(self, name: str) -> Path:
        return self.get_path("bindir") / name

    @property
    def version(self) -> int:
        """The major version."""
        return int(re.findall(r"\d+", _run_pg_config(self.pg_config, "version"))[0])

    @property
    def is_conda(self) -> bool:
        return (self.get_original_path("bindir").parent / "conda-meta").exists()

    @property
    def _library_paths(self) -> dict[str, str]:
        """The paths of the shared libraries that the Kafka sink loads, by their bare names."""
        module = self.get_path("pkglibdir") / "outbox_kafka.so"
        # In version 1.0 the sink is part of the main library.
        library = module if module.exists() else module.with_name("outbox.so")
        return dict(re.findall(r"(\w+)\S* => (\S+)", run(["ldd", library]).stdout))

    @property
    def librdkafka(self) -> tuple[int, ...]:
        """The version of the library that the Kafka sink loads."""
        return tuple(ctypes.CDLL(self._library_paths["librdkafka"]).rd_kafka_version().to_bytes(4, "big")[:3])

    @property
    def has_oidc(self) -> bool:
        """librdkafka fetches OAuth tokens only if it was built with libcurl."""
        return "libcurl" in self._library_paths

    @property
    def build(self) -> Path:
        return self.directory / "build"

    @property
    def template(self) -> Path:
        """A fresh data directory, to be copied."""
        return self.directory / "template" / "data"


@functools.cache
def _run_pg_config(pg_config: str, item: str) -> str:
    return run([pg_config, f"--{item}"]).stdout.strip()


def export_revision(revision: str) -> Path:
    """A directory with the files of that git revision."""
    git: Command = ["git", "-C", CHECKOUT]
    commit = run([*git, "rev-parse", "--verify", f"{revision}^{{commit}}"]).stdout.strip()

    def extract_files(directory: Path) -> None:
        run([*git, "archive", "--output", directory / "tar", commit])
        run(["tar", "--extract", "--file=tar"], cwd=directory)

    return get_cache_entry(f"revision-{commit[:12]}", extract_files)


@functools.cache
def stage(
    flavour: str | None = None, pg_config: str | None = None, revision: str | None = None
) -> Installation:
    """Build the extension, as far as it has changed, and install it in a private copy.

    flavour defaults to $OUTBOX_FLAVOUR, then "testing", which has wait points; "plain" is what users run.
    pg_config defaults to $PG_CONFIG, then the one on PATH.
    revision, a git revision, defaults to $OUTBOX_REVISION, then the working tree.
    """
    revision = revision or os.environ.get("OUTBOX_REVISION")
    source = export_revision(revision) if revision else CHECKOUT
    flavour = flavour or os.environ.get("OUTBOX_FLAVOUR", "testing")
    pg_config = pg_config or os.environ.get("PG_CONFIG", "pg_config")
    server = Path(_run_pg_config(pg_config, "bindir"), "postgres")
    identity = zlib.crc32(f"{source} {server} {server.stat().st_mtime} {LAYOUT}".encode())
    with lock_cache_entry(f"stage-{source.name}-{flavour}-{identity:08x}") as directory:
        installation = Installation(pg_config, directory)
        if not (directory / ".complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            _copy_installation(installation)
            _make_template(installation)
            (directory / ".complete").touch()
        _link_pgtap(installation)
        _install_extension(installation, source, flavour)
    return installation


def stage_conda(version: int, revision: str | None = None) -> Installation:
    """stage() on conda-forge's PostgreSQL of that major version."""
    return stage(
        pg_config=run([CHECKOUT / "test/scripts/conda-postgres", str(version)]).stdout.strip(),
        revision=revision,
    )


@contextmanager
def temporary_extension(script: str, *installations: Installation) -> Iterator[str]:
    """Install the files of an extension that requires outbox and runs script, and yield its name."""
    name = f"shop_{secrets.token_hex(4)}"
    with ExitStack() as stack:
        for installation in installations:
            for suffix, text in [
                (".control", "default_version = '1'\nrequires = 'outbox'\n"),
                ("--1.sql", script),
            ]:
                file = installation.get_path("sharedir") / "extension" / f"{name}{suffix}"
                file.write_text(text)
                stack.callback(file.unlink)
        yield name


def _copy_installation(installation: Installation) -> None:
    shutil.copytree(installation.get_original_path("bindir"), installation.get_path("bindir"), symlinks=True)
    for item, subdirectory in [("pkglibdir", "."), ("sharedir", "extension"), ("sharedir", ".")]:
        copy = installation.get_path(item) / subdirectory
        copy.mkdir(parents=True, exist_ok=True)
        for entry in (installation.get_original_path(item) / subdirectory).iterdir():
            if not entry.name.startswith("outbox") and not (copy / entry.name).exists():
                (copy / entry.name).symlink_to(entry)
    if installation.is_conda:
        _move_conda_prefix(installation)


def _move_conda_prefix(installation: Installation) -> None:
    """conda writes its prefix into the programs, padded with zeros, and that defeats the relative search."""
    prefix, root = (
        bytes(installation.get_original_path("bindir").parent),
        bytes(installation.directory / "root"),
    )
    padded_path = re.compile(rb"(%b/(?:bin|lib|share)[a-z/]*\0)\0{%d}" % (re.escape(prefix), len(root)))
    for program in installation.get_path("bindir").iterdir():
        if not program.is_symlink():
            program.write_bytes(padded_path.sub(lambda path: root + path[1], program.read_bytes()))


def _link_pgtap(installation: Installation) -> None:
    """pgTAP is plain SQL, so Debian's serves an installation that has none."""
    extensions = installation.get_path("sharedir") / "extension"
    for control in Path("/usr/share/postgresql").glob("*/extension/pgtap.control"):
        if not (extensions / control.name).exists():
            for file in control.parent.glob("pgtap*"):
                (extensions / file.name).symlink_to(file)


def _make_template(installation: Installation) -> None:
    installation.template.parent.mkdir()
    chown_to_server(installation.template.parent)
    # Checksums are the default from 18 on, and pg_upgrade requires the same setting on both sides.
    options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync", "--data-checksums"]
    run([installation.get_program_path("initdb"), *options, installation.template], as_server=True)


def _copy_changes(source: Path, build: Path) -> bool:
    """Make the build inputs in build equal to those in source, and return whether they differed."""
    expected, present = (
        {file.relative_to(root) for pattern in BUILD_INPUTS for file in root.glob(pattern)}
        for root in (source, build)
    )
    changed = [
        name
        for name in expected
        if name not in present or not filecmp.cmp(source / name, build / name, False)
    ]
    for name in changed:
        (build / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, build / name)
    for name in present - expected:
        (build / name).unlink()
    return bool(changed) or present != expected


def _install_extension(installation: Installation, source: Path, flavour: str) -> None:
    build = installation.build
    installed = build / ".installed"
    if not _copy_changes(source, build) and installed.exists():
        return
    # make would not rebuild a library or an SQL script because one of its inputs was deleted.
    for product in [installed, *build.glob("*.so"), *build.glob("sql/outbox--*.sql")]:
        product.unlink(missing_ok=True)

    variables = [
        f"PG_CONFIG={installation.get_original_path('bindir')}/pg_config",
        f"PG_CFLAGS={FLAVOUR_FLAGS[flavour]}",
    ]
    if installation.is_conda:
        variables += [
            "CC=gcc",
            f"CFLAGS={CONDA_CFLAGS}",
            f"PG_CPPFLAGS=-I{Path(__file__).with_name('conda_shim')}",
        ]
    destination = f"DESTDIR={installation.directory / 'root'}"
    result = run(
        ["make", "--silent", f"--jobs={os.cpu_count()}", *variables, destination, "install"], cwd=build
    )
    print(result.stderr, end="")
    if flavour == "coverage":
        chown_to_server(build)
    installed.touch()
