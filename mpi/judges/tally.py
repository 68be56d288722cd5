"""Counts a suite's results against its list of known failures."""

from fnmatch import fnmatchcase
from pathlib import Path

from launch import JudgeError


class Tally:
    """Each line of the list is `PATTERN # cause`.

    The pattern is a glob for a test's whole name, or for its first word.
    """

    def __init__(self, known_failures: Path) -> None:
        self.causes: dict[str, str] = {}
        for line in known_failures.read_text().splitlines():
            pattern, _, cause = (part.strip() for part in line.partition("#"))
            if pattern and not cause:
                raise JudgeError(f"{known_failures}: {pattern} has no `# cause`")
            if pattern:
                self.causes[pattern] = cause
        self.passed = 0
        self.known = 0
        self.failed = 0
        self.patterns_passed: set[str] = set()
        self.patterns_failed: set[str] = set()

    def patterns(self, name: str) -> list[str]:
        forms = (name, name.split()[0])
        return [p for p in self.causes if any(fnmatchcase(f, p) for f in forms)]

    def add_pass(self, name: str) -> None:
        self.passed += 1
        self.patterns_passed.update(self.patterns(name))

    def add_failure(self, name: str, details: str) -> None:
        if patterns := self.patterns(name):
            self.known += 1
            self.patterns_failed.update(patterns)
            print(f"known {name}: {self.causes[patterns[0]]}", flush=True)
        else:
            self.failed += 1
            print(f"FAIL {name}: {details}", flush=True)

    def report(self, unit: str) -> bool:
        """Prints the counts, and says whether every failure was known."""
        for pattern in sorted(self.patterns_passed - self.patterns_failed):
            print(f"listed as a known failure, but passed: {pattern}")
        total = self.passed + self.known + self.failed
        print(
            f"{self.passed} of {total} {unit} passed; "
            f"{self.known} known failures, {self.failed} others"
        )
        return total > 0 and self.failed == 0
