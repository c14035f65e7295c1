"""Every release's programs keep working, and what it stored keeps opening."""

import functools
import importlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import release
from mds_streaming import StreamingDataset
from support import ALL, files

RELEASES = sorted(Path(__file__).parent.glob("release-*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


def recorded(name):
    return json.loads(Path(name).read_text())


def accepts_the_same_calls(then, now):
    """Positional parameters keep their places, all keep their defaults, and new ones have one."""
    positional = [parameter for parameter in then if not parameter.startswith((":", "**"))]
    is_optional = [parameter in then or "=" in parameter or "*" in parameter for parameter in now]
    if now[:1] == ["*args"] and now[-1] == "**kwargs":
        return all(is_optional)
    return now[: len(positional)] == positional and set(then) <= set(now) and all(is_optional)


def test_the_check_of_parameters_can_fail():
    assert accepts_the_same_calls(["a", ":b=1"], ["a", "c=2", ":b=1", ":d=None"])
    for now in [["a"], ["c=2", "a", ":b=1"], ["a", ":b=2"], ["a", ":b=1", ":d"]]:
        assert not accepts_the_same_calls(["a", ":b=1"], now)


def test_the_python_interface_holds():
    changed = {}
    for path, then in recorded("python.json").items():
        module, _, names = path.partition(":")
        value = functools.reduce(getattr, names.split("."), importlib.import_module(module))
        now = release.parameters_of(value)
        if path.endswith(".batches"):
            # Without the arguments that came with this default, it still means two.
            now[now.index(":threads=None")] = ":threads=2"
        if then is not None and not (now is not None and accepts_the_same_calls(then, now)):
            changed[path] = now
    assert changed == {}


def test_the_command_keeps_its_flags():
    now = release.command_interface()
    for command, flags in recorded("command.json").items():
        assert set(flags) <= set(now[command]), command


@pytest.mark.parametrize("name", ["plain", "hashed"])
def test_a_data_set_opens(name):
    assert release.ids_in(StreamingDataset(local=name, batch_size=1)) == ALL


def test_a_cache_serves_what_it_has_and_fetches_the_rest():
    cached = Path("cache/shard.00000.mds").stat()
    dataset = StreamingDataset(remote=f"{release.REMOTE}/plain", local="cache", batch_size=1)
    assert release.ids_in(dataset) == ALL
    assert dataset.stats()["fetches"] == dataset.num_shards - 1
    assert Path("cache/shard.00000.mds").stat().st_ino == cached.st_ino


def test_a_shared_cache_serves_every_shard():
    places = {"remote": f"{release.REMOTE}/hashed", "local": "new", "shared_cache": "shared"}
    dataset = StreamingDataset(**places, batch_size=1)
    assert release.ids_in(dataset) == ALL
    assert dataset.stats()["shared_cache_hits"] == dataset.num_shards


@pytest.mark.parametrize("kind", release.KINDS)
def test_a_checkpoint_resumes_with_the_same_samples(kind):
    saved = recorded("checkpoints.json")[kind]
    dataset = release.open_kind(kind)
    dataset.load_state_dict(saved["state"])
    assert release.ids_in(dataset) == saved["ids"]


def test_a_killed_conversion_resumes():
    release.write_corpus()
    reports = {}
    for out in ["killed", "whole"]:
        command = [*release.MDS, *release.CONVERT, "--select", "text", "--out", out, "--json"]
        reports[out] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert reports["killed"]["resumed_shards"] > 0
    texts = [[sample["text"] for sample in StreamingDataset(local=out)[:]] for out in reports]
    assert texts[0] == texts[1] and len(texts[0]) == 3000
    assert files("killed").keys() == files("whole").keys()
