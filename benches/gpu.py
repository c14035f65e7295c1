"""Checks and measures our batches on a real GPU, in under five minutes.

It prints tables in Markdown, and exits with 1 if anything failed. It needs Linux, our wheel and
torch, and a GPU that nothing else is using. Some rows also need Pillow, torchvision, transformers,
mosaicml-streaming or JAX, and say "not measured" without them.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda:0", help="`cpu` tries this script out, with tiny models")
    add("--only", default="", metavar="REGEX", help="run the rows whose names match")
    add("--effort", type=float, default=1, help="multiplies the time for which each row works")
    add("--limit", type=float, metavar="SECONDS", help="for the whole run (290, times any effort)")
    options = parser.parse_args(arguments)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", options.device):
        parser.error(f"--device must be like cuda:0 or cpu, but is {options.device!r}")
    if options.limit is None:
        options.limit = 290 * max(1, options.effort)
    if not (options.effort > 0 and options.limit > 0):
        parser.error("--effort and --limit must be above 0")
    try:
        options.only = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is no regular expression: {error}")
    return options


def main(arguments=None):
    start = time.monotonic()
    options = parse(arguments)
    # Only now, so that importing torch counts against the limit.
    from gpu_checks import bandwidth, batches, consumers, growth, memory, report, training
    from gpu_checks.runner import FAILED, Runner

    parts = [batches, memory, growth, consumers, bandwidth, training]
    tasks = [task for part in parts for task in part.TASKS if options.only.search(task.name)]
    if not tasks:
        sys.exit(f"No row's name matches {options.only.pattern!r}")
    with tempfile.TemporaryDirectory(prefix="mds-gpu-") as folder:
        runner = Runner(options.device, Path(folder), options.effort, start + options.limit)
        (machine,) = runner.run([report.MACHINE])
        if machine.result == FAILED:
            sys.exit(f"{options.device} can't be used. `--device cpu` needs no GPU.")
        outcomes = runner.run(tasks)
    report.show(machine, outcomes, time.monotonic() - start)
    return int(any(outcome.result == FAILED for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
