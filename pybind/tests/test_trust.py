"""Pickles run only when asked for, and other users can't read our caches."""

import os
import tempfile

import pytest

from mds_streaming import LocalDataset, MDSWriter, Stream, StreamingDataset
from support import ALL, ids


@pytest.fixture
def pickled(tmp_path):
    with MDSWriter(out=tmp_path / "pickled", columns={"value": "pkl"}) as writer:
        for number in ALL:
            writer.write({"value": {number}})
    return str(tmp_path / "pickled")


def test_a_local_data_set_runs_pickles_only_when_asked(pickled):
    with pytest.raises(ValueError, match="allow_unsafe_types"):
        LocalDataset(pickled)
    assert LocalDataset(pickled, allow_unsafe_types=True)[7] == {"value": {7}}


@pytest.mark.parametrize("word", ["no", "off", "'false'", "${oc.env:UNSAFE}"])
def test_a_word_for_no_never_means_yes(pickled, tmp_path, monkeypatch, word):
    monkeypatch.setenv("UNSAFE", "false")
    (tmp_path / "job.yaml").write_text(f"local: {pickled}\nallow_unsafe_types: {word}\n")
    with pytest.raises(ValueError, match="allow_unsafe_types"):
        StreamingDataset.from_config(tmp_path / "job.yaml")
    with pytest.raises(TypeError, match="True or False"):
        StreamingDataset(local=pickled, allow_unsafe_types=word)


def test_a_joined_subclass_hears_whether_pickles_are_allowed(numbers, pickled):
    heard = []

    class Chosen(Stream):
        def get_shards(self, world, allow_unsafe_types):
            heard.append(allow_unsafe_types)
            return super().get_shards(world, allow_unsafe_types)

    with pytest.raises(ValueError, match="allow_unsafe_types"):
        StreamingDataset(streams=[Stream(local=numbers, join=[Chosen(local=pickled)])])
    assert heard == [False]


@pytest.fixture
def default_cache(numbers, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return os.path.normpath(Stream(remote=numbers).local)


@pytest.mark.parametrize("is_there", [False, True])
def test_a_cache_in_the_temporary_folder_is_private(numbers, default_cache, is_there):
    if is_there:
        os.mkdir(default_cache, 0o755)
    assert ids(StreamingDataset(remote=numbers, batch_size=1)) == ALL
    assert os.stat(default_cache).st_mode & 0o777 == 0o700 and os.listdir(default_cache)


def test_a_link_in_the_place_of_that_cache_is_not_followed(numbers, default_cache, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    os.symlink(tmp_path / "elsewhere", default_cache)
    with pytest.raises(PermissionError, match="not a private folder"):
        StreamingDataset(remote=numbers)
    assert not os.listdir(tmp_path / "elsewhere")
