"""Corpora that are read where they lie give the samples that `mds convert` would store."""

import gzip
import io
import json
import random

import numpy as np
import pyarrow
import pyarrow.ipc
import pytest

from command import archive, lines, megatron_index, parquet
from mds_streaming import MDSWriter, Pack, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Tokenize
from support import hub_tokenizer, ids, joined, sample, size_on_disk, write_numbers


def read(mds, place, format, **options):
    dataset = StreamingDataset(local=mds.folder / place, format=format, batch_size=1, **options)
    return plain(dataset)


def plain(samples):
    def value(own):
        return (own.tolist(), own.dtype.name) if isinstance(own, (np.ndarray, np.generic)) else own

    return [{name: value(own) for name, own in each.items()} for each in samples]


def numbered(mds, folder, files=10, each=10, first=0):
    for number in range(first, first + files):
        rows = [sample(number * each + row) for row in range(each)]
        mds.put(f"{folder}/{number:04}.parquet", parquet(rows))
    return mds.folder / folder


def arrow(rows):
    table, file = pyarrow.Table.from_pylist(rows), io.BytesIO()
    with pyarrow.ipc.new_stream(file, table.schema) as out:
        out.write_table(table, max_chunksize=2)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


ROWS = [
    {"id": at, "text": f"é{at}", "ids": [at, 2], "meta": {"by": f"{at}"}, "maybe": at or None}
    for at in range(5)
]
PICTURES = [{"image": {"bytes": bytes([at]), "path": f"{at}.jpg"}, "label": at} for at in range(3)]
MEMBERS = [("a.jpg", "1"), ("a.cls", "3"), ("b.png", "2"), ("b.cls", "4"), ("b.txt", "cap")]
CORPORA = {
    "parquet": ("parquet", {"a.parquet": parquet(ROWS, row_group_size=2), "README.md": "hi"}),
    "images in parquet": ("parquet", {"a.parquet": parquet(PICTURES)}),
    "schemas that differ": (
        "parquet",
        {
            "a.parquet": parquet([{"n": 1, "old": "x", "raw": b"1"}]),
            "b.parquet": parquet(pyarrow.table({"n": pyarrow.array([], "string")})),
            "c.parquet": parquet([{"n": 1.5, "new": [1]}]),
        },
    ),
    "hive": ("parquet", {f"year={2020 + at}/a.parquet": parquet(ROWS[1:]) for at in range(2)}),
    "arrow": ("arrow", {"a.arrow": arrow(ROWS), "b.arrow": arrow(ROWS)}),
    "json": ("json", {"a.jsonl": "\ufeff" + lines(ROWS).replace("\n", "\r\n"), "b.jsonl": ""}),
    "json that is uneven": ("json", {"a.jsonl": lines([{"n": 1}]), "b.jsonl": lines(ROWS)}),
    "compressed json": ("json", {"a.jsonl.gz": gzip.compress(lines(ROWS).encode())}),
    "a json array": ("json", {"a.json": json.dumps(ROWS, indent=1)}),
    "tars": ("webdataset", {"a.tar": archive(MEMBERS), "b.tar.gz": archive(MEMBERS, "tar.gz")}),
    "a tar of single members": ("webdataset", {"a.tar": archive([("a.txt", "1"), ("b.txt", "")])}),
    "an unsorted tar": ("webdataset", {"a.tar": archive(sorted(MEMBERS, key=lambda it: it[1]))}),
    "megatron": (
        "megatron",
        {"x.bin": np.arange(9, dtype="<u2").tobytes(), "x.idx": megatron_index([2, 3, 4], [2, 2])},
    ),
    "csv": ("csv", {"a.csv": 'id,text\n1,"a\nb"\n2,c\n'}),
    "lines": ("lines", {"a.txt": "one\n\ntwo"}),
    "text": ("text", {"a.txt": "one\n", "b.txt": "two"}),
    "image folders": ("image", {"cat/a.jpg": "1", "cat/b.jpg": "2", "dog/a.jpg": "3"}),
    "npy": ("npy", {"a.npy": npy(np.arange(6, dtype=np.int16).reshape(3, 2))}),
}


@pytest.mark.parametrize("name", CORPORA)
def test_the_samples_are_those_of_convert(mds, bucket, cache, name):
    format, files = CORPORA[name]
    for path, data in files.items():
        mds.put(f"bucket/in/{path}", data)
    mds.convert(f"bucket/in --format {format}")
    expected = plain(mds.samples())

    assert read(mds, "bucket/in", format) == expected
    assert len([path for path in mds.folder.glob("bucket/in/**/*") if path.is_file()]) == len(files)
    mds(f"index s3://bucket/in --format {format}")
    remote = StreamingDataset(remote="s3://bucket/in", local=cache, format=format, batch_size=1)
    assert plain(remote) == expected
    assert mds(f"cat s3://bucket/in --format {format}") == mds("cat out")


@pytest.mark.parametrize("format", ["parquet", "json"])
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            "--select id,text --rename text=body",
            {"select": ["id", "text"], "rename": {"text": "body"}},
        ),
        ("--column id=uint8 --column gone=json", {"column": {"id": "uint8", "gone": "json"}}),
        (
            "--select meta.by --rename meta.by=by --column by=str",
            {"select": ["meta.by"], "rename": {"meta.by": "by"}, "column": {"by": "str"}},
        ),
    ],
)
def test_converts_options_apply(mds, format, flags, options):
    mds.put(f"in/a.{format}", parquet(ROWS) if format == "parquet" else lines(ROWS))
    mds.convert(f"in {flags}")
    expected = plain(mds.samples())
    assert read(mds, "in", format, format_options=options) == expected
    mds(f"index in --format {format}")
    assert read(mds, "in", format, format_options=options) == expected
    mds(f"index in --format {format} {flags}")
    assert read(mds, "in", format) == expected


def test_an_encoding_keeps_a_struct_from_coming_apart(mds):
    mds.put("in/a.parquet", parquet(PICTURES))
    samples = read(mds, "in", "parquet", format_options={"column": {"image": "bytes"}})
    assert samples == [{"image": bytes([at]), "label": at} for at in range(3)]


def test_a_value_that_the_footer_didnt_tell_of_names_the_option(mds):
    mds.put("in/a.parquet", parquet(ROWS[::-1], write_statistics=False))
    option = {"column": {"maybe": "json"}}
    with pytest.raises(ValueError, match=r"a.parquet, row 5: .*--column maybe=json") as raised:
        read(mds, "in", "parquet")
    assert json.loads(str(raised.value).partition("format_options=")[2]) == option
    assert read(mds, "in", "parquet", format_options=option)[-1]["maybe"] is None


def test_patterns_files_and_splits(mds, bucket, cache):
    for name, number in [("train-0", 0), ("train-1", 1), ("test-0", 2)]:
        mds.put(f"bucket/data/{name}.parquet", parquet([sample(number)]))
    for root in [f"{mds.folder}/bucket", "s3://bucket"]:
        cases = [("data/*-0.parquet", None, [2, 0]), ("data/train-1.parquet", None, [1])]
        for place, split, expected in [*cases, ("data", "train", [0, 1]), ("data", "test", [2])]:
            local = cache / str(len(root)) / str(len(place))
            options = {"format": "parquet", "split": split, "batch_size": 1}
            assert (
                ids(StreamingDataset(remote=f"{root}/{place}", local=local, **options)) == expected
            )
    with pytest.raises(ValueError, match=r"holds the splits.*format_options"):
        read(mds, "bucket/data", "parquet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "parket"}, "is not a format"),
        ({"format": "arrow"}, "holds no files"),
        ({"format": "parquet", "columns": ["txet"]}, 'no column "txet", but .*"text"'),
        ({"format": "parquet", "format_options": {"colum": {}}}, "unknown field `colum`"),
        ({"format": "parquet", "format_options": {"select": ["x"]}}, 'no key "x"'),
        ({"format": "parquet", "validate_hash": "sha1"}, "no hashes"),
        ({"index": "somewhere"}, "need a `format`"),
    ],
)
def test_wrong_arguments_are_refused(mds, options, message):
    with pytest.raises(ValueError, match=message):
        StreamingDataset(local=numbered(mds, "in", 1), **options)


def test_a_damaged_file_is_named(mds, bucket, cache):
    numbered(mds, "bucket/in", 3)
    whole = (mds.folder / "bucket/in/0001.parquet").read_bytes()
    for damaged in [
        b"",
        whole[:-9],
        whole[:-8] + b"\xff\xff\xff\x7fPAR1",
        b"PAR1" + bytes(60) + whole[64:],
    ]:
        mds.put("bucket/in/0001.parquet", damaged)
        with pytest.raises(ValueError, match=r"0001.parquet"):
            list(
                StreamingDataset(
                    remote="s3://bucket/in", local=cache, format="parquet", batch_size=1
                )
            )


def test_the_format_is_suggested(mds, bucket, cache):
    folder = numbered(mds, "bucket/in", 1)
    places = [{"local": folder}, {"local": folder / "0000.parquet"}]
    places += [
        {"remote": it, "local": cache} for it in [folder, "s3://bucket/in", f"{folder}/*.parquet"]
    ]
    for place in places:
        with pytest.raises((RuntimeError, OSError), match='format="parquet"'):
            StreamingDataset(**place)
    assert mds.run("inspect bucket/in") == 1 and "--format parquet" in mds.told


def as_mds(folder, sizes):
    """The same samples, in shards of these sizes."""
    numbers = iter(range(sum(sizes)))
    with MDSWriter(out=folder, columns={"id": "int", "text": "str"}) as writer:
        for size in sizes:
            for _ in range(size):
                writer.write(sample(next(numbers)))
            writer.flush_shard()
    return folder


def test_order_ranks_and_elastic_resume_are_those_of_mds(mds):
    places = [
        {"local": numbered(mds, "in"), "format": "parquet"},
        {"local": as_mds(mds.folder / "mds", [10] * 10)},
    ]

    def run(place, ranks, state=None):
        options = {
            "shuffle": True,
            "batch_size": 8 // ranks,
            "world_size": ranks,
            "ranks_per_node": 1,
        }
        datasets = [
            StreamingDataset(**place, **options, num_canonical_nodes=2, rank=it)
            for it in range(ranks)
        ]
        for dataset in datasets if state else []:
            dataset.load_state_dict(state)
        return [ids(dataset) for dataset in datasets], datasets[0].state_dict(32, True)

    (ours, state), (theirs, their_state) = (run(place, 2) for place in places)
    assert ours == theirs and sorted(joined(ours)) == list(range(100))
    assert run(places[0], 4, state)[0] == run(places[1], 4, their_state)[0]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_mix_it_with_mds_and_count_nothing_again(mds, bucket, cache, start):
    numbered(mds, "bucket/in")
    corpus = Stream(remote="s3://bucket/in", local=cache, format="parquet")
    other = Stream(local=write_numbers(mds.folder / "mds", 20, first=100))
    dataset = StreamingDataset(streams=[corpus, other], shuffle=True, batch_size=4)
    loader = StreamingDataLoader(
        dataset, batch_size=4, num_workers=2, multiprocessing_context=start
    )
    assert sorted(joined(batch["id"].tolist() for batch in loader)) == list(range(120))
    assert sum("list-type" in asked.query for asked in bucket.requests) == 1
    assert bucket.counts["GET", "/bucket/in/0003.parquet"] == 2


def test_subsets_transforms_and_packing(mds):
    places = [
        {"local": numbered(mds, "in"), "format": "parquet"},
        {"local": as_mds(mds.folder / "mds", [10] * 10)},
    ]
    steps = {"text": Tokenize(hub_tokenizer("openai-community/gpt2"))}

    def rows(place):
        dataset = StreamingDataset(
            **place, shuffle=True, batch_size=2, subset=range(15, 70), columns=["text"]
        )
        return [
            it["input_ids"].tolist()
            for it in dataset.batches(transforms=steps, pack=Pack(16), steps=9)
        ]

    assert rows(places[0]) == rows(places[1])


def test_the_limit_holds_though_the_footers_understate(mds, bucket, cache):
    for number in range(30):
        rows = [{"id": number * 10 + row, "meta": {"x" * 3000: row}} for row in range(10)]
        mds.put(f"bucket/in/{number:02}.parquet", parquet(rows))
    options = {"format": "parquet", "batch_size": 1, "cache_limit": 300_000, "parallel_fetches": 1}
    dataset = StreamingDataset(remote="s3://bucket/in", local=cache, **options)
    (folder,) = cache.iterdir()
    for _ in range(2):
        sizes = {it["id"]: size_on_disk(folder) for it in dataset}
        assert list(sizes) == list(range(300)) and max(sizes.values()) < 300_000 + 3 * 31_000
    assert dataset.stats()["evictions"] > 30


def test_tiers_tell_columns_and_options_apart(mds, bucket, cache):
    numbered(mds, "bucket/in", 2)

    def first(node, **options):
        options |= {"shared_cache": mds.folder / "shared", "format": "parquet", "batch_size": 1}
        dataset = StreamingDataset(remote="s3://bucket/in", local=cache / node, **options)
        return plain(dataset)[1], dataset.stats()["fetches"]

    narrow = {"format_options": {"column": {"id": "uint8"}}, "columns": ["id"]}
    for node, fetches in [("a", 2), ("a", 0), ("b", 0)]:
        assert first(node) == (sample(1), fetches)
        assert first(node, columns=["id"]) == ({"id": 1}, fetches)
        assert first(node, **narrow) == ({"id": (1, "uint8")}, fetches)


def sent(bucket):
    count = sum(bucket.sent.values())
    bucket.sent.clear()
    return count


def test_only_the_needed_row_groups_and_columns_are_fetched(mds, bucket, cache):
    noise = random.Random(0).randbytes
    table = pyarrow.table(
        {"small": [noise(100) for _ in range(9000)], "large": [noise(9000) for _ in range(9000)]}
    )
    mds.put("bucket/in/a.parquet", parquet(table, row_group_size=500, compression="none"))
    options = {"remote": "s3://bucket/in", "local": cache, "format": "parquet", "batch_size": 1}
    narrow = StreamingDataset(**options, columns=["small"])
    assert [it["small"] for it in narrow] == table["small"].to_pylist()
    assert sent(bucket) < 1.2 * 9000 * 104

    whole = StreamingDataset(**options)
    # A stored format: row groups are joined until they have 32 MiB.
    assert list(whole.samples_per_shard) == list(narrow.samples_per_shard) == [4000, 4000, 1000]
    assert whole[8500]["large"] == table["large"][8500].as_py() and sent(bucket) < 1.1 * 1000 * 9100


@pytest.mark.parametrize("has_page_index", [False, True])
def test_a_huge_row_group_is_cut(mds, bucket, cache, has_page_index):
    count = 30_001
    numbers = pyarrow.array(range(count))
    filler = pyarrow.array([b"%010d" % at * 1000 for at in range(count)])
    lists = pyarrow.array([[at] * (1 + at % 3) for at in range(count)])
    table = pyarrow.table({"id": numbers, "filler": filler, "list": lists})
    path = mds.put(
        "bucket/in/a.parquet", parquet(table, write_page_index=has_page_index, write_batch_size=50)
    )
    dataset = StreamingDataset(remote="s3://bucket/in", local=cache, format="parquet")
    assert list(dataset.samples_per_shard) == [10_000, 10_000, 10_001]
    for at in [30_000, 20_000, 19_999, 10_000, 9_999, 0]:
        assert plain([dataset[at]]) == [
            {"id": at, "filler": b"%010d" % at * 1000, "list": ([at] * (1 + at % 3), "int64")}
        ]
    assert sent(bucket) < (1.3 if has_page_index else 1.9) * (mds.folder / path).stat().st_size


def large_corpus(format):
    """Two pieces: 64 MiB and a little, of records with 1 MiB each."""
    if format == "megatron":
        tokens = np.repeat(np.arange(70, dtype="<u2"), 1 << 19)
        return {
            "a.bin": tokens.tobytes(),
            "a.idx": megatron_index([1 << 18] * 140, range(2, 141, 2)),
        }
    texts = [f"{at:04}" * ((1 << 18) + 1) for at in range(70)]
    if format == "json":
        return {"a.jsonl": lines({"txt": text} for text in texts)}
    long = "folder" * 30
    return {
        "a.tar": archive(
            joined(
                [(f"{long}/{at}.txt", it), (f"{long}/{at}.cls", "1")] for at, it in enumerate(texts)
            )
        )
    }


@pytest.mark.parametrize("format", ["json", "webdataset", "megatron"])
def test_large_files_are_cut_where_they_can_be_sought(mds, bucket, cache, format):
    for name, data in large_corpus(format).items():
        mds.put(f"bucket/in/{name}", data)
    options = {"remote": "s3://bucket/in", "local": cache, "format": format, "batch_size": 1}
    with pytest.raises(ValueError, match="Run `mds index`"):
        StreamingDataset(**options)
    assert json.loads(mds("index bucket/in --json"))["format"] == format
    dataset = StreamingDataset(**options)

    def number(own):
        return int(own["txt"][-4:] if "txt" in own else own["tokens"][-1])

    sent(bucket)
    assert list(dataset.samples_per_shard) == [64, 6]
    assert number(dataset[64]) == 64 and sent(bucket) < 7 << 20
    assert [number(it) for it in dataset] == list(range(70))


def test_a_saved_index_opens_with_one_request_and_is_no_mds(mds, bucket, cache):
    import streaming

    numbered(mds, "bucket/in")
    mds("index s3://bucket/in")
    mds("index s3://bucket/in --out elsewhere.json")
    for local, index, requests in [("a", None, 1), ("b", mds.folder / "elsewhere.json", 0)]:
        bucket.requests.clear()
        dataset = StreamingDataset(
            remote="s3://bucket/in",
            local=cache / local,
            format="parquet",
            index=index,
            batch_size=1,
        )
        assert len(bucket.requests) == requests and ids(dataset) == list(range(100))
    assert mds.run("index bucket/in --out bucket/in/index.json") == 1
    with pytest.raises(RuntimeError, match="does not exist"):
        streaming.Stream(local=str(mds.folder / "bucket/in")).get_shards(
            streaming.base.world.World.detect(), False
        )
    assert pyarrow.parquet.read_table(mds.folder / "bucket/in").num_rows == 100
    assert len(mds.convert("bucket/in")) == 100


def test_an_index_that_is_damaged_or_from_the_future_is_refused(mds):
    numbered(mds, "in", 1)
    path = mds.folder / json.loads(mds("index in --json"))["index"]
    whole = path.read_text()
    for text, message in [
        (whole[:-5], "is damaged"),
        (whole.replace('"mds_index":1', '"mds_index":2'), "version 2"),
        (whole.replace("0000.parquet", "../0000.parquet"), "leaves the corpus"),
        (whole.replace('"samples":10', '"samples":9'), "its index says"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read(mds, "in", "parquet")


def test_a_web_server_needs_an_index_but_no_listing(mds, served, cache):
    numbered(mds, "served/in", 3)
    options = {"local": cache, "format": "parquet", "batch_size": 1}
    assert ids(StreamingDataset(remote=f"{served.url}/in/0001.parquet", **options)) == list(
        range(10, 20)
    )
    mds("index served/in")
    options["local"] = cache / "all"
    assert ids(StreamingDataset(remote=f"{served.url}/in", **options)) == list(range(30))


def test_a_scheme_of_pythons(mds, cache):
    import fsspec

    fsspec.filesystem("memory").pipe({"/in-place/a.parquet": parquet([sample(0), sample(1)])})
    assert ids(
        StreamingDataset(remote="memory://in-place", local=cache, format="parquet", batch_size=1)
    ) == [0, 1]


def test_the_hub_is_read_at_one_commit(mds, hub, cache):
    from servers.vendors import Hub

    numbered(mds, "served/data", 7)
    asked = []
    with pytest.MonkeyPatch.context() as patch:
        route = Hub.route
        patch.setattr(Hub, "route", lambda self, it: (asked.append(it.path), route(self, it)))
        remote = "hf://datasets/owner/data/data/*.parquet"
        assert ids(
            StreamingDataset(remote=remote, local=cache, format="parquet", batch_size=1)
        ) == list(range(70))
    data = [
        path
        for path in asked
        if "/tree/" in path or ("/resolve/" in path and path.endswith(".parquet"))
    ]
    assert len(data) > 14 and all(f"/{'0' * 40}/" in path for path in data)


def test_commands(mds, bucket):
    numbered(mds, "bucket/in")
    corpus = "s3://bucket/in --format parquet"
    shown = json.loads(mds(f"inspect {corpus} --json"))
    assert (shown["samples"], shown["shards"], shown["read_in_place"]) == (100, 10, "parquet")
    assert "verified 100 samples" in mds(f"verify {corpus}")
    assert json.loads(mds(f"cat {corpus} --ids 42 --columns id")) == {"id": 42}
    assert "slowest" in json.loads(mds(f"doctor {corpus} --seconds 1 --json"))
    traced = mds(f"trace {corpus} --batch-size 4 --shuffle --step 0").splitlines()
    dataset = StreamingDataset(
        local=mds.folder / "bucket/in", format="parquet", batch_size=4, shuffle=True
    )
    assert [json.loads(line)["id"] for line in traced] == ids(dataset)[:4]
    plans = [
        json.loads(mds(f"plan {corpus} --batch-size 4 --json {it}")) for it in ["", "--columns id"]
    ]
    whole, narrow = (plan["nodes"][0]["fetched_bytes_by_epoch"][0] for plan in plans)
    assert 0 < narrow < whole < size_on_disk(mds.folder / "bucket/in")
