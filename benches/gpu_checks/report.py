"""The tables, and the line that says which machine they are from."""

import platform
import re
from collections import Counter
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from gpu_checks.task import Task
from harness import table

PACKAGES = ["mds-streaming", "torch", "torchvision", "transformers", "mosaicml-streaming", "jax"]


def _find(file, pattern, default):
    with suppress(OSError):
        if found := re.search(pattern, Path(file).read_text()):
            return found[1]
    return default


def describe_machine(rig, seconds):
    device = "No GPU, so nothing was uploaded, and the models are tiny"
    if rig.is_gpu:
        driver = _find("/proc/driver/nvidia/version", r"\s(\d{3}\.[\d.]+)\s", "unknown")
        size = f"{rig.properties.total_memory / (1 << 30):.0f} GiB"
        device = f"{rig.properties.name} with {size}, driver {driver}, CUDA {torch.version.cuda}"
    processor = _find("/proc/cpuinfo", r"model name\s*: (.*)", platform.machine())
    versions = [f"Python {platform.python_version()}"]
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return f"{device}; {rig.cores} cores of {processor}.\n{', '.join(versions)}."


MACHINE = Task("the machine", describe_machine, 1)


def show(machine, outcomes, seconds):
    print(machine.cells["note"])
    for title in dict.fromkeys(outcome.task.table for outcome in outcomes):
        own = [outcome for outcome in outcomes if outcome.task.table == title]
        names = dict.fromkeys(name for outcome in own for name in outcome.cells)
        columns = sorted(names, key=lambda name: name == "note")
        rows = [
            [it.task.name, it.result, *(it.cells.get(n, "").replace("|", r"\|") for n in columns)]
            for it in own
        ]
        table(f"**{title}**", ["what", "result", *columns], rows)
    counts = Counter(outcome.result for outcome in outcomes)
    results = ", ".join(f"{count} {result}" for result, count in counts.items())
    print(f"\n{results}, in {seconds:.0f} seconds.")
