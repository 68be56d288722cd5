"""Runs Debian's programs, which are built for Open MPI, under either launcher."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import launch

INPUTS = launch.HERE / "inputs"


class RunFailed(launch.JudgeError):
    """A program failed, or gave a wrong result."""


def installed(program: str, package: str) -> Path:
    path = launch.DEBIAN / "bin" / program
    if not path.exists():
        raise launch.JudgeError(f"{path} is missing; install Debian's {package}")
    return path


def ranks_on_rankwire(folder: Path) -> int:
    """Counts, from the loader's logs, the processes whose only MPI was Rankwire's."""
    count = 0
    for log in folder.glob("loader.*"):
        paths = re.findall(r"calling init: (.*/libmpi\.so[.\d]*)\n", launch.read(log))
        # The launcher links its libraries into a folder of the job's own.
        ours = [Path(path).parent.name.startswith("rankwire-mpi.") for path in paths]
        count += bool(ours) and all(ours)
    return count


@dataclass
class Run:
    """One job, in a fresh folder."""

    prefix: Path
    folder: Path
    timeout: float
    env: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def output(self, ranks: int, command: Sequence[str | Path]) -> str:
        log = self.folder / "output.log"
        env = {
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "LD_DEBUG": "libs",
            "LD_DEBUG_OUTPUT": str(self.folder / "loader"),
            **self.env,
        }
        status = launch.mpiexec(
            self.prefix,
            ranks,
            command,
            log=log,
            timeout=self.timeout,
            cwd=self.folder,
            env=env,
        )
        if status != 0:
            raise RunFailed(f"{launch.describe(status)}\n{launch.tail(log)}")
        ours = ranks_on_rankwire(self.folder)
        self.require(
            ours >= ranks if launch.is_rankwire(self.prefix) else ours == 0,
            f"{ours} of {ranks} ranks loaded Rankwire's libmpi.so, and no other",
        )
        return launch.read(log)

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise RunFailed(f"{complaint}\n    {self.folder}")

    def lammps(self, ranks: int, cells: int, steps: int) -> str:
        """Melts a crystal of 4 * cells^3 atoms."""
        command = [str(installed("lmp", "lammps")), "-in", str(INPUTS / "melt.lammps")]
        command += ["-var", "cells", str(cells), "-var", "steps", str(steps)]
        output = self.output(ranks, command)
        summary = f"on {ranks} procs for {steps} steps with {4 * cells**3} atoms"
        self.require(summary in output, f'LAMMPS did not print "{summary}"')
        return output
