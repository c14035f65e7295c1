"""No command or call replaces or deletes what it didn't make, unless it is told to."""

import json
import shutil

import pytest

from backends import on_backends
from command import lines
from mds_streaming import MDSWriter, StreamingDataset, derive
from mds_streaming.base.format.base.writer import JointWriter
from mds_streaming.writer.merge import merge_index
from support import ALL, COLUMNS, files, ids, sample, write_numbers

FOREIGN = ['{"mine": 1}', '{"shards": ["a.tar"]}', "[1, 2]", "my notes"]
RECORDS = [{"file": f"{number}.wav", "text": "said"} for number in range(9)]


def read(remote, local, **options):
    return ids(StreamingDataset(remote=remote, local=local, batch_size=1, **options))


@on_backends(but=["web", "hub"])
def test_a_writer_replaces_a_data_set_at_a_url_only_when_told(backend, tmp_path):
    url, options = backend.url, {"storage_options": backend.options}
    write_numbers(url, **options)
    with pytest.raises(FileExistsError, match="exist_ok"):
        write_numbers(url, first=100, **options)
    assert read(url, tmp_path / "old", **options) == ALL
    write_numbers(url, 30, first=100, exist_ok=True, **options)
    assert read(url, tmp_path / "new", **options) == list(range(100, 130))


class Lines(JointWriter):
    format = "lines"

    def encode_sample(self, sample):
        return sample["text"].encode()

    def encode_joint_shard(self):
        return b"\n".join(self.new_samples)


@pytest.mark.parametrize("writer", [lambda **it: MDSWriter(columns=COLUMNS, **it), Lines])
def test_a_replacement_that_fails_leaves_no_index_and_can_be_run_again(writer, tmp_path):
    out = tmp_path / "remote"
    write_numbers(out)
    (out / "mds-about.json").write_text("{}")
    before = files(out)
    with pytest.raises(FileExistsError):
        writer(out=f"file://{out}")
    assert files(out) == before
    replacing = writer(out=f"file://{out}", size_limit=600, exist_ok=True)
    for number in range(100, 500):
        replacing.write(sample(number))
    assert not {"index.json", "mds-about.json"} & files(out).keys()
    with writer(out=f"file://{out}") as again:
        again.write(sample(0))
    assert "index.json" in files(out)


def test_exist_ok_empties_a_linked_folder_and_keeps_the_link(tmp_path):
    (tmp_path / "link").symlink_to(write_numbers(tmp_path / "disk"))
    write_numbers(tmp_path / "link", 5, exist_ok=True)
    assert files(tmp_path / "disk").keys() == {"index.json", "shard.00000.mds"}


def test_merging_deletes_a_part_only_if_the_remote_has_its_bytes(tmp_path, caplog):
    local, remote = tmp_path / "local", tmp_path / "remote"
    for part in "012":
        write_numbers(remote / part)
    shutil.copytree(remote / "0", local / "0")
    # Its index, and its files' names and sizes, are the remote's.
    kept = files(write_numbers(local / "1", first=100))
    (local / "empty").mkdir()
    merge_index((local, remote), keep_local=False)
    assert sorted(path.name for path in local.iterdir()) == ["1", "empty"]
    assert files(local / "1") == kept and "differs" in caplog.text


@pytest.mark.parametrize("text", FOREIGN)
def test_another_programs_index_stays(mds, tmp_path, numbers, text):
    write_numbers(tmp_path / "root/0")
    theirs = tmp_path / mds.put("root/index.json", text)
    assert mds.run("merge root") == 1 and "isn't a data set's index" in mds.told
    for call in [
        lambda: merge_index(theirs.parent),
        lambda: merge_index([theirs.parent / "0/index.json"], theirs.parent),
        lambda: StreamingDataset(remote=numbers, local=theirs.parent),
    ]:
        with pytest.raises(FileExistsError, match="isn't a data set's index"):
            call()
    assert theirs.read_text() == text


@pytest.mark.parametrize("left", [b"", b'{"shards": [{"column_en', bytes(500)])
def test_a_cached_index_that_a_crash_has_damaged_is_fetched_again(numbers, cache, left):
    cache.mkdir()
    (cache / "index.json").write_bytes(left)
    assert read(numbers, cache) == ALL


@pytest.mark.parametrize(
    "command",
    [
        "index corpus --out {}",
        "plan numbers --batch-size 1 --html {}",
        "convert corpus --out out-{} --on-error skip --rejects {}",
    ],
)
def test_a_command_replaces_only_its_own_kind_of_file(mds, numbers, command):
    mds.put("corpus/a.jsonl", lines(RECORDS) + "{bad\n" * ("rejects" in command))
    mds.put("corpus/b.jsonl", lines(RECORDS))
    for name in [mds.put("manifest.jsonl", lines(RECORDS)), "corpus/a.jsonl"]:
        before = (mds.folder / name).read_bytes()
        assert mds.run(command.replace("out-{}", "refused").format(name)) == 1
        assert (mds.folder / name).read_bytes() == before and name in mds.told
    for out in ["first", "second"]:
        mds(command.replace("out-{}", out).format("own"))
        assert (mds.folder / "own").stat().st_size


def scores(dataset, out):
    return derive(dataset, lambda batch: {"score": batch["id"]}, out=out, columns={"score": "int"})


def test_derive_writes_neither_among_other_files_nor_into_its_corpus(mds, tmp_path, numbers):
    mds.put("corpus/a.jsonl", lines(map(sample, ALL)))
    corpus = StreamingDataset(local=tmp_path / "corpus", format="jsonl")
    for out in ["corpus", "corpus/scores"]:
        with pytest.raises(ValueError, match="within the corpus"):
            scores(corpus, tmp_path / out)
    with pytest.raises(ValueError, match="write to an empty folder"):
        scores(StreamingDataset(local=numbers), tmp_path / "corpus")
    assert files(tmp_path / "corpus").keys() == {"a.jsonl"}
    assert scores(corpus, tmp_path / "corpus-scores")


def test_a_merge_takes_neither_hidden_nor_derived_nor_held_out_samples(mds, tmp_path):
    root = tmp_path / "root"
    scores(StreamingDataset(local=write_numbers(root / "train")), root / "scores")
    write_numbers(root / ".backup")
    mds("merge root")
    assert mds.rows("root") == list(map(sample, ALL))
    write_numbers(root / "validation", 10, first=100)
    assert mds.run("merge root") == 1 and "different splits" in mds.told
    with pytest.raises(ValueError, match="different splits"):
        merge_index(root)
    mds("merge root validation train/")
    assert [row["id"] for row in mds.rows("root")] == [*range(100, 110), *ALL]


def test_a_merge_keeps_the_meaning_of_the_roots_own_labels(mds, tmp_path):
    for folder, names in [("root", ["cat", "dog"]), ("root/more", ["ant", "bee"])]:
        write_numbers(tmp_path / folder)
        mds.put(f"{folder}/mds-about.json", json.dumps({"classes": {"id": names}}))
    assert mds.run("merge root") == 1 and "can't be merged" in mds.told


@pytest.mark.parametrize("out", ["s3:/bucket/x", "s3//bucket/x", " gs://bucket/x", "S3:bucket"])
def test_a_mistyped_url_is_no_folder(mds, numbers, monkeypatch, out):
    monkeypatch.chdir(mds.folder)
    for command in ["convert numbers", "export numbers"]:
        assert mds.run(f"{command} --out '{out}'") == 1 and "mistyped URL" in mds.told
    for write in [write_numbers, lambda out: scores(StreamingDataset(local=numbers), out)]:
        with pytest.raises(ValueError, match="mistyped URL"):
            write(out)
    assert [path.name for path in mds.folder.iterdir()] == ["numbers"]
    write_numbers(f"./{out}")
