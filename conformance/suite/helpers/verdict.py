"""Holds the run to exceptions.toml: a listed case must fail in its way, and any other must pass."""

import builtins
import os
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import streaming
import tomllib

FEWEST_PASSES = 2010
#: Their names for shared memory are the machine's, so they run in one process.
SHARING_MEMORY = {"test_barrier.py", "test_distributed.py", "test_shared.py", "test_util.py"}
REASONS = {
    "shared memory": "it tests upstream's shared-memory machinery",
    "cloud": "it depends on the insides of a per-cloud class, or needs a cloud",
    "upstream too": "upstream skips or fails it too",
    "mended": "it asserts a fault that we mended on purpose",
}
#: `Failed` is what `pytest.raises` gives when nothing is raised.
EXCEPTIONS = vars(builtins) | {"Failed": pytest.fail.Exception}
GROUPS = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())["group"]


def pytest_configure():
    import mds_streaming

    if streaming.StreamingDataset is not mds_streaming.StreamingDataset:
        raise pytest.UsageError(f"`streaming` is not ours, but {streaming.__file__}")


def _group_of(item):
    # Square brackets stand for themselves.
    name = item.nodeid.removeprefix("tests/")
    for group in GROUPS:
        for case in group["cases"]:
            if fnmatchcase(name, case.replace("[", "[[]")):
                return group, case
    return None, None


def _is_own(number, item):
    """Whether a case is in this process's share: `spark`, or the Ith of N as in `I/N`."""
    share = os.environ["SUITE_SHARE"]
    if share == "spark" or "test_merge_index" in item.nodeid:
        return share == "spark" and "test_merge_index" in item.nodeid
    own, count = map(int, share.split("/"))
    return own == (0 if item.path.name in SHARING_MEMORY else number % count)


def pytest_collection_modifyitems(config, items):
    kept, unused = [], {case for group in GROUPS for case in group["cases"]}
    config.listed = Counter()
    config.must_pass = 0
    for number, item in enumerate(items):
        group, case = _group_of(item)
        unused.discard(case)
        if not _is_own(number, item):
            continue
        config.must_pass += not group
        if group:
            config.listed[REASONS[group["reason"]]] += 1
            raises = tuple(EXCEPTIONS[name] for name in group.get("raises", []))
            item.add_marker(pytest.mark.xfail(reason=group["detail"], raises=raises, strict=True))
        elif item.get_closest_marker("skip"):
            raise pytest.UsageError(f"{item.nodeid} is skipped, but not listed")
        if not group or group.get("run", True):
            kept.append(item)
    config.is_whole = not (config.option.keyword or config.option.file_or_dir)
    if unused and config.is_whole:
        raise pytest.UsageError(f"listed, but not among the cases: {sorted(unused)}")
    if config.is_whole and sum(not _group_of(item)[0] for item in items) < FEWEST_PASSES:
        raise pytest.UsageError(f"fewer than {FEWEST_PASSES} cases are to pass")
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept


def pytest_sessionfinish(session):
    config = session.config
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    reporter.write_line("")
    for reason, count in getattr(config, "listed", {}).items():
        reporter.write_line(f"{count} listed: {reason}")
    passed = len(reporter.stats.get("passed", []))
    if getattr(config, "is_whole", False) and passed < config.must_pass:
        reporter.write_line(f"{config.must_pass - passed} cases neither passed nor are listed")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
