"""Fetches MPICH's test suite, and selects its lines of tiers 1 to 3."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from launch import JudgeError, checked

VERSION = "4.0.2"
FOLDERS = """
    attr coll comm datatype errhan group info init pt2pt topo
    errors/attr errors/coll errors/comm errors/datatype errors/group errors/pt2pt
    errors/topo threads/coll threads/comm threads/init threads/pt2pt
""".split()  # noqa: SIM905
MOST_RANKS = 10
LEFT_OUT = {
    "init/timeout": "tests a variable of MPICH's launcher",
    "datatype/pack_external": "compiles only where a handle is an integer",
}

# Every other function of the standard is in tiers 1 to 3.
LATER_TIERS = re.compile(
    r"""\b(?: MPIX_\w+ | MTestGetWin | P?MPI_(?:
        File_\w+ | Register_datarep | Win_\w+ | T_\w+
      | Comm_(?:spawn\w*|accept|connect|join|disconnect|get_parent)
      | (?:Open|Close)_port | (?:Publish|Unpublish|Lookup)_name
      | \w+_c | (?!(?:Send|Bsend|Ssend|Rsend|Recv)_init)\w+_init
      | Pready\w* | Parrived | Isendrecv\w* | Session_\w+ | \w+_from_(?:group|session)\w*
      | Comm_idup_with_info | Info_get_string | Info_create_env
    ))\s*\(""",
    re.VERBOSE,
)
# MPI 3 removed the two markers, and MPI 4 added the rest.
OTHER_VERSIONS = re.compile(r"\bMPI_(?:LB|UB|COMM_TYPE_HW_\w+|ERRORS_ABORT)\b")

FEATURES = """
    HAVE_DOUBLE__COMPLEX HAVE_FLOAT__COMPLEX HAVE_LONG_DOUBLE__COMPLEX HAVE__BOOL
    HAVE_LONG_DOUBLE HAVE_LONG_LONG USE_LONG_DOUBLE_COMPLEX HAVE_GETRUSAGE HAVE_MEMSET
    HAVE_INTTYPES_H HAVE_LIMITS_H HAVE_PTHREAD_H HAVE_STDARG_H HAVE_STDINT_H
    HAVE_STDLIB_H HAVE_STRING_H HAVE_STRINGS_H HAVE_SYS_RESOURCE_H HAVE_SYS_TIME_H
    HAVE_SYS_TYPES_H HAVE_UNISTD_H HAVE_STRDUP HAVE_USLEEP HAVE_PTHREAD_BARRIER_INIT
    HAVE_MPI_INTEGER16 USE_STRICT_MPI
""".split()  # noqa: SIM905
# Without these, some tests of MPI 3 functions have an empty body under USE_STRICT_MPI.
FEATURES += ["TEST_NEIGHB_COLL", "TEST_HINDEXED_BLOCK"]
CONFIGURATION = "".join(f"#define {name} 1\n" for name in FEATURES) + (
    "#define THREAD_PACKAGE_NAME THREAD_PACKAGE_POSIX\n#define POINTERINT_t long\n"
)
AS_MPI_3 = """
#undef MPI_VERSION
#undef MPI_SUBVERSION
#define MPI_VERSION 3
#define MPI_SUBVERSION 1
"""


@dataclass(frozen=True)
class Program:
    name: str
    sources: tuple[Path, ...]
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Line:
    """One run of a program, as a testlist gives it."""

    program: Program
    ranks: int
    settings: tuple[str, ...]

    def values(self, key: str) -> list[str]:
        pairs = (setting.partition("=") for setting in self.settings)
        return [value for name, _, value in pairs if name == key]

    @property
    def name(self) -> str:
        words = [str(self.ranks), *self.values("arg"), *self.values("env")]
        return " ".join([self.program.name, *words])


def download(cache: Path) -> None:
    """Fetches Debian's source package, with an apt state of its own."""
    apt = cache / "apt"
    for folder in ("lists/partial", "cache", "sources.list.d"):
        (apt / folder).mkdir(parents=True, exist_ok=True)
    targets = checked(
        ["apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE) main"]
        + ["Origin: Debian", "Label: Debian", "Component: main"]
    )
    if not targets.strip():
        raise JudgeError("apt knows no Debian archive; run `apt-get update`")
    entries = sorted({f"deb-src {target}\n" for target in targets.splitlines()})
    (apt / "sources.list").write_text("".join(entries))
    apt_get = [
        "apt-get",
        f"-oDir::Etc::SourceList={apt}/sources.list",
        f"-oDir::Etc::SourceParts={apt}/sources.list.d",
        f"-oDir::State::Lists={apt}/lists",
        f"-oDir::Cache={apt}/cache",
    ]
    checked([*apt_get, "update"])
    checked([*apt_get, "source", "--download-only", "mpich"], cwd=cache)


def fetch(cache: Path) -> Path:
    """Returns the suite's folder, unpacked and configured."""
    suite = cache / f"mpich-{VERSION}"
    if not suite.exists():
        tarball = cache / f"mpich_{VERSION}.orig.tar.xz"
        if not tarball.exists():
            download(cache)
        if not tarball.exists():
            raise JudgeError(f"this system's Debian release has no MPICH {VERSION}")
        partial = cache / "mpich-partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        member = f"mpich-{VERSION}/test/mpi"
        checked(["tar", "-xf", tarball, "--strip-components=3", member], cwd=partial)
        types = "--with-dtpools-datatypes=MPI_INT,MPI_INT:4+MPI_DOUBLE:8"
        checked(["bash", "maint/gentests_dtp.sh", types], cwd=partial)
        partial.rename(suite)
    (suite / "stub").mkdir(exist_ok=True)
    for name, text in {
        "include/mpitestconf.h": CONFIGURATION,
        "dtpools/dtpoolsconf.h": "",
        "include/as_mpi_3.h": "#include <mpi.h>" + AS_MPI_3,
        "stub/mpi.h": AS_MPI_3,
    }.items():
        if not (suite / name).exists() or (suite / name).read_text() != text:
            (suite / name).write_text(text)
    return suite


def include_flags(suite: Path) -> list[str]:
    return [f"-I{suite}/include", f"-I{suite}/dtpools/include"]


def program(suite: Path, folder: str, name: str, makefile: str) -> Program:
    def variable(suffix: str) -> list[str]:
        found = re.search(rf"^{name}_{suffix}\s*=(.*)", makefile, re.MULTILINE)
        return found[1].split() if found else []

    sources = [suite / folder / file for file in variable("SOURCES") or [f"{name}.c"]]
    flags = [flag for flag in variable("CPPFLAGS") if flag.startswith("-D")]
    if folder.startswith("threads/"):
        flags.append("-DMTEST_USE_THREAD")
    # These tests add calls of MPI 4 when the header offers them.
    if any(s.exists() and b"MPI_VERSION >= 4" in s.read_bytes() for s in sources):
        flags += ["-include", "as_mpi_3.h"]
    return Program(f"{folder}/{name}", tuple(sources), tuple(flags))


def listed_lines(suite: Path, folder: str) -> list[Line]:
    makefile = (suite / folder / "Makefile.am").read_text().replace("\\\n", " ")
    lists = [suite / folder / f"testlist{end}" for end in ("", ".in", ".dtp")]
    text = "\n".join(path.read_text() for path in lists if path.exists())
    lines = []
    for row in re.sub("@largetest@|@comm_overlap@|#.*", "", text).splitlines():
        if row.strip():
            name, ranks, *settings = row.split()
            built = program(suite, folder, name, makefile)
            lines.append(Line(built, int(ranks), tuple(settings)))
    return lines


def needs_later_tier(suite: Path, test: Program) -> bool:
    """Reads the calls with a stub for mpi.h, so that no MPI sways the selection."""
    flags = [f"-I{suite}/stub", *include_flags(suite), *test.flags]
    code = checked(["cc", "-E", "-P", *flags, *test.sources])
    code = re.sub(r'"(?:\\.|[^"\\\n])*"|int MTestGetWin\(', "", code)
    return bool(LATER_TIERS.search(code) or OTHER_VERSIONS.search(code))


def selected_lines(suite: Path) -> list[Line]:
    lines = {
        line.name: line
        for folder in FOLDERS
        for line in listed_lines(suite, folder)
        if not (line.values("xfail") or line.values("mem"))
        and line.ranks <= MOST_RANKS
        and line.program.name not in LEFT_OUT
    }
    digest = sha256(Path(__file__).read_bytes()).hexdigest()[:16]
    saved = suite / f"later-tiers-{digest}.json"
    if not saved.exists():
        tests = list({line.program for line in lines.values()})
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            needs = pool.map(lambda test: needs_later_tier(suite, test), tests)
            names = [test.name for test, need in zip(tests, needs, strict=True) if need]
        saved.write_text(json.dumps(sorted(names)))
    later = set(json.loads(saved.read_text()))
    return [line for line in lines.values() if line.program.name not in later]
