"""Running one measurement in a fresh process, and printing results."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path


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

    def measure(self, library: str, function, *args):
        """Calls `function(library, *args)` in a new process that shares no state with others."""
        call = json.dumps([function.__module__, function.__name__, library, *args], default=str)
        with tempfile.TemporaryDirectory() as scratch:
            environment = {**os.environ, "TMPDIR": scratch, "PYTHONWARNINGS": "ignore"}
            command = [self.python_for(library), __file__, call]
            done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])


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


if __name__ == "__main__":
    module, name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(getattr(import_module(module), name)(*arguments)))
