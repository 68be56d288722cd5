"""Starts the programs of an installed MPI, and ends those that hang."""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
DEBIAN = Path("/usr")
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}

# A job has a session of its own, so the terminal's signals do not reach it.
interrupted = threading.Event()


class JudgeError(Exception):
    """The judge could not reach a verdict."""


def installed_prefix(text: str) -> Path:
    prefix = Path(text).resolve()
    if not (prefix / "bin/mpiexec").is_file():
        raise argparse.ArgumentTypeError(f"{prefix} has no bin/mpiexec")
    return prefix


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every judge takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("prefix", type=installed_prefix, help="an installed MPI")
    parser.add_argument(
        "--cache",
        type=lambda text: Path(text).resolve(),
        default=os.environ.get("JUDGES_CACHE", str(HERE.parents[1] / "target/judges")),
        help="downloads, builds and logs (default: $JUDGES_CACHE or target/judges)",
    )
    return parser


def prefix_folder(cache: Path, judge: str, prefix: Path) -> Path:
    """Where a judge keeps what belongs to one prefix."""
    folder = cache / judge / "-".join(prefix.parts[1:])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def checked(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    """Runs a step that the judge depends on, and returns its output."""
    done = subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        words = shlex.join(map(str, command))
        raise JudgeError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def end(job: subprocess.Popen[bytes]) -> None:
    """SIGTERM comes first, so that a launcher can end ranks in other groups."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(job.pid, signal.SIGTERM)
        job.wait(5)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.pid, signal.SIGKILL)
    job.wait()


def mpiexec(
    prefix: Path,
    ranks: int,
    command: Sequence[str | Path],
    *,
    log: Path,
    timeout: float,
    cwd: Path,
    env: Mapping[str, str] | None = None,
) -> int | None:
    """Runs a job with its output in `log`. Returns its status, or None if it hung."""
    if interrupted.is_set():
        raise JudgeError("interrupted")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        job = subprocess.Popen(
            [prefix / "bin/mpiexec", "-n", str(ranks), *command],
            cwd=cwd,
            env={**OPEN_MPI_SETTINGS, **os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline and not interrupted.is_set():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return job.wait(0.25)
        return None
    finally:
        if job.returncode is None:
            end(job)


def is_rankwire(prefix: Path) -> bool:
    return (prefix / "bin/rankwire").exists()


def check_library(prefix: Path, version: str) -> None:
    """A program that fell back on the system's MPI would pass in Rankwire's name."""
    if version.startswith("Rankwire") != is_rankwire(prefix):
        raise JudgeError(f"{prefix}/bin/mpiexec ran the program on {version[:60]!r}")


def describe(status: int | None) -> str:
    return "timed out" if status is None else f"exit status {status}"


def read(log: Path) -> str:
    return log.read_text(errors="replace")


def tail(log: Path) -> str:
    """A log's path and last lines, indented to follow a failure."""
    lines = [line[:200] for line in read(log).splitlines() if line.strip()]
    return "\n".join([f"    {log}", *(f"    | {line}" for line in lines[-8:])])


def run_judge(judge: Callable[[], bool]) -> None:
    """Exits with 0 for a pass, 1 for a failure and 2 for no verdict."""

    def interrupt(number: int, _frame: object) -> None:
        interrupted.set()
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)
    try:
        sys.exit(0 if judge() else 1)
    except (JudgeError, OSError) as error:
        print(f"{Path(sys.argv[0]).name}: {error}", file=sys.stderr)
        sys.exit(2)
