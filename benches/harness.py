"""Running measurements in fresh processes, and printing results."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

# The servers and helpers of the tests.
sys.path.append(str(Path(__file__).parents[1] / "pybind" / "tests"))

#: We make glibc keep freed memory, which spares page faults. This gives every peer the same.
KEEP_FREED_MEMORY = {f"MALLOC_{name}_THRESHOLD_": str(32 << 20) for name in ["MMAP", "TRIM"]}


@dataclass
class Setup:
    cache: Path
    bin: Path

    @property
    def data(self) -> Path:
        (self.cache / "bench").mkdir(parents=True, exist_ok=True)
        return self.cache / "bench"

    def python_for(self, library: str) -> str:
        """neprr-streaming takes upstream's import name, so it has an environment of its own."""
        if library != "neprr":
            return sys.executable
        folder = self.cache / "neprr"
        if not (folder / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            pip = [folder / "bin/pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "neprr-streaming==0.1.0"], check=True)
            # Links save installing torch a second time. It refuses to see upstream.
            (packages,) = folder.glob("lib/*/site-packages")
            for ours in Path(sysconfig.get_path("purelib")).iterdir():
                link = packages / ours.name
                if "streaming" not in ours.name and not link.exists():
                    link.symlink_to(ours)
            (folder / "ready").touch()
        return str(folder / "bin/python")

    @contextmanager
    def entrant(self, library: str, function, *args):
        """Runs `function(library, *args)` in a new process that shares no state with others.

        Gives a function for its result, or a generator's next one. Between calls the process is
        stopped, since some libraries' threads poll when idle.
        """
        call = json.dumps([function.__module__, function.__name__, library, *args], default=str)
        with tempfile.TemporaryDirectory() as scratch:
            environment = {**os.environ, "TMPDIR": scratch, "PYTHONWARNINGS": "ignore"}
            environment |= KEEP_FREED_MEMORY
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [self.python_for(library), __file__, call]
            process = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)

            def take_turn():
                os.killpg(process.pid, signal.SIGCONT)
                print(file=process.stdin, flush=True)
                result = process.stdout.readline()
                assert result, f"{library} failed"
                os.killpg(process.pid, signal.SIGSTOP)
                return json.loads(result)

            try:
                yield take_turn
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGCONT)
                process.communicate()
            assert process.returncode == 0, f"{library} ended with {process.returncode}"

    def rust_rates(self, folder: Path) -> dict[str, float]:
        return json.loads(subprocess.check_output([self.bin / "read-rates", folder]))

    def measure(self, library: str, function, *args):
        with self.entrant(library, function, *args) as result:
            return result()


def in_turns(entrants: dict, turns: int) -> dict[str, tuple]:
    """Each one's results. They take turns, so that the machine's changing speed falls on all."""
    rounds = [[take_turn() for take_turn in entrants.values()] for _ in range(turns)]
    return dict(zip(entrants, zip(*rounds, strict=True), strict=True))


def touch_free_memory() -> None:
    """A virtual machine may give idle memory to its host. Getting it back is no library's work."""
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.writelines([bytes(1 << 20)] * 1500)


def load(library: str):
    """The library's package, with torch and all else that it needs already imported."""
    package = import_module("mds_streaming" if library == "ours" else "streaming")
    assert package.StreamingDataset
    return package


def memory_mb(field: str, file: str = "/proc/self/status") -> float:
    line = next(line for line in Path(file).read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def table(title: str, header: list[str], rows: list[list[str]]) -> None:
    """Prints a table in Markdown."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in [header, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def _serve(module, name, *arguments):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdin.readline()
    result = getattr(import_module(module), name)(*arguments)
    for value in result if isinstance(result, Generator) else [result]:
        print(json.dumps(value), file=replies, flush=True)
        if not sys.stdin.readline():
            break


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
