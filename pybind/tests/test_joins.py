"""Columns that are added to a data set by position, and making such columns."""

import json
import pickle

import numpy as np
import pytest

from command import lines, parquet
from mds_streaming import (
    CSVWriter,
    JSONWriter,
    MDSWriter,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
    derive,
)
from support import ids, joined, sample, size_on_disk, write_numbers


def write_vectors(out, numbers=range(100), size_limit=1000, key="int", **options):
    columns = {"vector": "ndarray:float32:4", **({"id": key} if key else {})}
    with MDSWriter(out=out, columns=columns, size_limit=size_limit, **options) as writer:
        for number in numbers:
            writer.write({"id": number, "vector": np.full(4, number, np.float32)})
    return out


def vector_ids(samples):
    samples = list(samples)
    assert [it.pop("vector").tolist() for it in samples] == [[it["id"]] * 4 for it in samples]
    return ids(samples)


@pytest.mark.parametrize("size_limit", [300, 1000, None])
def test_shards_may_be_cut_differently(numbers, tmp_path, size_limit):
    side = write_vectors(tmp_path / "side", key=None, size_limit=size_limit, compression="zstd")
    options = {"shuffle": True, "batch_size": 8}
    dataset = StreamingDataset(
        streams=[Stream(local=numbers, join=[Stream(local=side)])], **options
    )
    expected = ids(StreamingDataset(local=numbers, **options))
    copy = pickle.loads(pickle.dumps(dataset))
    assert vector_ids(dataset) == expected and vector_ids(dataset[[99, 0]]) == [99, 0]
    batches = list(copy.batches())
    assert joined(it["id"].tolist() for it in batches) == expected
    assert joined(it["vector"][:, 3].tolist() for it in batches) == expected


def test_json_and_csv_shards_are_joined(tmp_path):
    rows = [{"id": at, "text": f"text {at}", "score": at / 2} for at in range(100)]
    for writer, name, kind in [(JSONWriter, "text", "str"), (CSVWriter, "score", "float")]:
        with writer(out=tmp_path / name, columns={"id": "int", name: kind}, size_limit=400) as out:
            for row in rows:
                out.write({"id": row["id"], name: row[name]})
    sides = [Stream(local=tmp_path / "score"), Stream(local=write_vectors(tmp_path / "side"))]
    stream = Stream(local=tmp_path / "text", join=sides, on="id")
    dataset = StreamingDataset(streams=[stream], batch_size=100)
    samples = list(dataset)
    assert [it.pop("vector")[0] for it in samples] == [*range(100)] and samples == rows
    assert next(iter(dataset.batches()))["score"].tolist() == [row["score"] for row in rows]


def test_any_formats_in_workers_beside_a_plain_stream(mds, numbers):
    for part in range(3):
        mds.put(
            f"base/{part}.parquet", parquet([sample(at) for at in range(100)][part * 40 :][:40])
        )
    mds.put("scores/a.jsonl", lines({"id": at, "score": at / 2} for at in range(100)))
    sides = [
        Stream(local=mds.folder / "scores", format="json"),
        Stream(local=write_vectors(mds.folder / "side", key="uint8")),
    ]
    stream = Stream(local=mds.folder / "base", format="parquet", join=sides, on="id")
    dataset = StreamingDataset(streams=[Stream(local=numbers), stream], batch_size=1, shuffle=True)
    loader = StreamingDataLoader(
        dataset, batch_size=1, num_workers=2, collate_fn=list, multiprocessing_context="spawn"
    )
    samples = joined(loader)
    wide = [it for it in samples if "score" in it]
    assert len(samples) == 200 and all(it.pop("score") == it["id"] / 2 for it in wide)
    assert sorted(vector_ids(wide)) == list(range(100))


def served_join(served, cache, count=100, size_limit=1000):
    write_numbers(served.root / "base", count, size_limit=2000)
    write_vectors(served.root / "side", range(count), size_limit)
    side = Stream(remote=f"{served.url}/side", local=cache / "side")
    return [Stream(remote=f"{served.url}/base", local=cache / "base", join=[side], on="id")]


def fetches(served, folder):
    gets = [it.path for it in served.requests if it.method == "GET"]
    return [path for path in gets if path.startswith(f"/{folder}/shard")]


def test_what_columns_leaves_out_is_not_fetched(served, cache):
    streams = served_join(served, cache)
    assert ids(StreamingDataset(streams=streams, columns=["id", "text"], batch_size=1)) == list(
        range(100)
    )
    assert not fetches(served, "side")
    assert list(StreamingDataset(streams=streams, columns=["vector"])[99]) == ["vector"]
    assert 1 <= len(fetches(served, "side")) <= 3


@pytest.mark.parametrize("size_limit", [900, 5000])
def test_shards_come_and_go_in_step(served, cache, size_limit):
    streams = served_join(served, cache, 4000, size_limit)
    indexes = sum(path.stat().st_size for path in served.root.glob("*/index.json"))
    limit = indexes + 40_000
    dataset = StreamingDataset(streams=streams, batch_size=1, cache_limit=limit)
    samples, sizes = [], []
    for each in dataset:
        samples.append(each)
        if each["id"] % 100 == 0:
            sizes.append(dataset.cache_usage)
    assert vector_ids(samples) == list(range(4000)) and max(sizes) <= limit
    assert size_on_disk(cache / "base") + size_on_disk(cache / "side") <= limit
    side = fetches(served, "side")
    assert len(side) <= 1.1 * len(set(side))


def test_what_doesnt_line_up_is_an_error(numbers, tmp_path):
    def opened(name, ids=range(100), key="int", on=None):
        side = Stream(local=write_vectors(tmp_path / name, ids, key=key))
        return StreamingDataset(streams=[Stream(local=numbers, join=[side], on=on)], batch_size=4)

    with pytest.raises(ValueError, match=r"short has 99 samples.*which has 100"):
        opened("short", range(99), key=None)
    with pytest.raises(ValueError, match=r'both .* have a column "id"'):
        opened("twice")
    with pytest.raises(ValueError, match='keyless has no column "id"'):
        opened("keyless", key=None, on="id")
    swapped = opened("swapped", [*range(40), 41, 40, *range(42, 100)], on="id")
    for read in [
        list,
        lambda it: list(it.batches()),
        lambda it: list(it.batches(columns=["text"])),
    ]:
        with pytest.raises(ValueError, match='in sample 40, "id" is 41 there, and 40 here'):
            read(swapped)


def test_job_files(mds, numbers):
    write_vectors(mds.folder / "side")
    joining = {"join": [{"local": str(mds.folder / "side")}], "on": "id"}
    jobs = [{"streams": [{"local": numbers, **more}], "batch_size": 2} for more in [{}, joining]]
    fetched = []
    for job in jobs:
        mds.put("job.json", json.dumps(job))
        fetched += json.loads(mds("plan --config job.json --json"))["nodes"][0][
            "fetched_bytes_by_epoch"
        ][:1]
    side = size_on_disk(mds.folder / "side") - (mds.folder / "side/index.json").stat().st_size
    assert fetched[1] - fetched[0] == pytest.approx(side, abs=10)
    assert '"vector"' in mds("trace --config job.json --step 0")
    assert vector_ids(StreamingDataset.from_config(jobs[1])) == list(range(100))


COLUMNS = {"id": "int", "vector": "ndarray:float32:4"}


def embed(batch):
    return {"vector": np.array([[int(text[-6:])] * 4 for text in batch["text"]], np.float32)}


@pytest.mark.parametrize("is_remote", [False, True])
def test_derive_in_parts_and_after_a_failure(numbers, tmp_path, bucket, cache, is_remote):
    dataset = StreamingDataset(local=numbers, shuffle=True)
    out, seen = "s3://bucket/out" if is_remote else tmp_path / "bucket/out", []

    def failing(batch):
        if 40 in batch["id"]:
            raise KeyboardInterrupt
        return embed(batch)

    def counting(batch):
        seen.extend(batch["id"])
        return embed(batch)

    options = {"out": out, "columns": COLUMNS, "batch_size": 3, "size_limit": 300, "version": "1"}
    with pytest.raises(KeyboardInterrupt):
        derive(dataset, failing, part=(0, 2), **options)
    assert not derive(dataset, counting, part=(1, 2), **options)
    assert not (tmp_path / "bucket/out/index.json").exists()
    assert derive(dataset, counting, part=(0, 2), **options)
    redone_from = max(start for start in dataset.sample_offset_per_shard if start <= 40)
    assert sorted(seen) == list(range(redone_from, 100))
    stream = Stream(local=numbers, join=[Stream(remote=out, local=cache)], on="id")
    assert vector_ids(StreamingDataset(streams=[stream], batch_size=1)) == list(range(100))


def test_derive_refuses_what_wouldnt_line_up(numbers, tmp_path):
    dataset, out = StreamingDataset(local=numbers), tmp_path / "out"
    with pytest.raises(ValueError, match="gave 1 values of 'vector'"):
        derive(
            dataset, lambda batch: {"vector": embed(batch)["vector"][:1]}, out=out, columns=COLUMNS
        )
    with pytest.raises(ValueError, match="other data"):
        derive(dataset, embed, out=numbers, columns=COLUMNS)
    with pytest.raises(ValueError, match="subset"):
        derive(StreamingDataset(local=numbers, subset=range(5)), embed, out=out, columns=COLUMNS)
    with pytest.raises(ValueError, match="`exclude`"):
        excluding = StreamingDataset(streams=[Stream(local=numbers, exclude=[1])])
        derive(excluding, embed, out=out, columns=COLUMNS)
    derive(dataset, embed, out=out, columns=COLUMNS, part=(0, 2))
    with pytest.raises(ValueError, match="columns"):
        derive(dataset, embed, out=out, columns={"vector": COLUMNS["vector"]}, part=(1, 2))


def test_derive_keeps_no_blocks_of_other_data_or_columns(tmp_path):
    first, second = (write_numbers(tmp_path / str(at), first=at, hashes=[]) for at in [0, 100])
    assert (tmp_path / "0/index.json").read_text() == (tmp_path / "100/index.json").read_text()
    options = {"out": tmp_path / "out", "columns": COLUMNS}
    assert derive(StreamingDataset(local=first), embed, **options)
    assert derive(StreamingDataset(local=first), embed, **options)
    with pytest.raises(ValueError, match="made from other data"):
        derive(StreamingDataset(local=second), embed, **options)
    options["columns"] = {**COLUMNS, "text": "str"}
    with pytest.raises(ValueError, match="other columns"):
        derive(StreamingDataset(local=first), embed, **options)
