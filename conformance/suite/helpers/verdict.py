"""Holds the run to exceptions.toml: a listed case must fail in its way, and any other must pass."""

import builtins
import shutil
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import streaming
import tomllib

FEWEST_PASSES = 2010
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


def pytest_collection_modifyitems(config, items):
    kept, unused = [], {case for group in GROUPS for case in group["cases"]}
    config.listed = Counter()
    for item in items:
        group, case = _group_of(item)
        unused.discard(case)
        if group:
            config.listed[REASONS[group["reason"]]] += 1
            raises = tuple(EXCEPTIONS[name] for name in group.get("raises", []))
            item.add_marker(pytest.mark.xfail(reason=group["detail"], raises=raises, strict=True))
        elif item.get_closest_marker("skip"):
            raise pytest.UsageError(f"{item.nodeid} is skipped, but not listed")
        if "test_merge_index" in item.nodeid and not shutil.which("java"):
            item.add_marker(pytest.mark.skip("Spark needs Java"))
        if not group or group.get("run", True):
            kept.append(item)
    config.is_whole = not (config.option.keyword or config.option.file_or_dir)
    if unused and config.is_whole:
        raise pytest.UsageError(f"listed, but not among the cases: {sorted(unused)}")
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept


def pytest_sessionfinish(session):
    config = session.config
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    reporter.write_line("")
    for reason, count in getattr(config, "listed", {}).items():
        reporter.write_line(f"{count} listed: {reason}")
    if getattr(config, "is_whole", False) and len(reporter.stats.get("passed", [])) < FEWEST_PASSES:
        reporter.write_line(f"fewer than {FEWEST_PASSES} cases passed")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
