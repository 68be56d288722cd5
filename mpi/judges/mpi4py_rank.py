"""One rank's run of a module of mpi4py's tests, under the suite's own main.py.

Arguments: the suite's folder, a folder for results, and those of main.py. Each rank
has files of its own, since the ranks' outputs would mix. An event is written at once,
so that a crash leaves the name of its test.
"""

import importlib
import json
import sys
import unittest
from pathlib import Path


def main() -> None:
    suite, results, *arguments = sys.argv[1:]
    sys.path[0] = suite
    mpi = importlib.import_module("mpi4py.MPI")
    rank = mpi.COMM_WORLD.Get_rank()

    def record(event: str, name: str, text: str = "") -> None:
        with Path(results, f"{rank}.jsonl").open("a") as events:
            print(json.dumps([event, name, text]), file=events)

    class Recorder(unittest.TestResult):
        def startTest(self, test: unittest.TestCase) -> None:
            self.flush()
            record("start", test.id())
            super().startTest(test)

        def stopTest(self, test: unittest.TestCase) -> None:
            super().stopTest(test)
            self.flush(test)
            record("stop", test.id())

        def flush(self, running: unittest.TestCase | None = None) -> None:
            """A subtest counts as its test, and a class's fixture under its own name."""
            for event, outcomes in (
                ("skip", self.skipped),
                ("fail", self.failures),
                ("fail", self.errors),
            ):
                for test, text in outcomes:
                    record(event, (running or test).id(), text)
                    print(f"{event} {test.id()}\n{text}", file=sys.stderr, flush=True)
                outcomes.clear()

    class Runner:
        def run(self, tests: unittest.TestSuite) -> Recorder:
            recorder = Recorder()
            tests.run(recorder)
            recorder.flush()
            return recorder

    def absent(*_: object, **__: object) -> None:
        raise NotImplementedError

    # Some modules try these as they are imported, and skip their tests on this error alone.
    for name, constructor in (("Session", "Init"), ("File", "Open"), ("Win", "Create")):
        if f"test_{'exceptions' if name == 'Session' else 'subclass'}" in arguments:
            setattr(mpi, name, type(name, (getattr(mpi, name),), {constructor: absent}))

    record("library", mpi.Get_library_version())
    importlib.import_module("main").main(
        module=None,
        argv=["main.py", "--no-builddir", *arguments],
        testRunner=Runner(),
    )


if __name__ == "__main__":
    main()
