"""Data is known by its content: in states, derived columns, exports, joins and caches."""

import json
import os
import shutil
from functools import partial
from itertools import islice
from pathlib import Path

import pytest
import xxhash

from command import lines
from mds_streaming import (
    JSONWriter,
    MDSWriter,
    Mixture,
    Pack,
    Stream,
    StreamingDataset,
    derive,
)
from mds_streaming.writer.code_version import code_version
from support import ALL, COLUMNS, files, ids, result_of, sample, start_light, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore:Shuffle block size")


def entries(folder):
    return json.loads(Path(folder, "index.json").read_text())["shards"]


def shards(folder):
    return {name: data for name, data in files(folder).items() if name != "index.json"}


@pytest.mark.parametrize("compression", [None, "gz"])
@pytest.mark.parametrize("writer", [MDSWriter, JSONWriter])
def test_the_index_gets_hashes_unasked_and_they_can_be_added_later(mds, writer, compression):
    for name, hashes in ("new", None), ("old", []):
        options = {"columns": COLUMNS, "compression": compression, "size_limit": 600}
        with writer(out=mds.folder / name, hashes=hashes, **options) as out:
            for number in ALL:
                out.write(sample(number))
    new, old = mds.folder / "new", mds.folder / "old"
    assert shards(new) == shards(old)
    for entry in entries(new):
        stored = entry["zip_data"] or entry["raw_data"]
        digest = xxhash.xxh3_64_hexdigest((new / stored["basename"]).read_bytes())
        assert (entry["hashes"], stored["hashes"]) == ([], {"xxh3_64": digest})
    assert "xxh3_64" in mds("inspect new") and "xxh3_64" not in mds("inspect old")
    assert "added the hashes of" in mds("verify old --add-hashes")
    assert files(old) == files(new)
    assert "added" not in mds("verify old --add-hashes")


def test_convert_hashes_unless_told_not_to(mds):
    mds.put("in.jsonl", lines(map(sample, ALL)))
    for flags, expected in [("", ["xxh3_64"]), ("--hashes none", []), ("--hashes md5", ["md5"])]:
        mds.convert(f"in.jsonl {flags}")
        assert list(entries(mds.folder / "out")[0]["raw_data"]["hashes"]) == expected
    assert mds.run("convert in.jsonl --out other --hashes none,md5") == 1


def test_adding_hashes_keeps_other_keys_and_blesses_no_damage(mds):
    data = Path(write_numbers(mds.folder / "data", hashes=[]))
    index = {"shards": [it | {"own": [1.5]} for it in entries(data)], "version": 2, "by": "é"}
    (data / "index.json").write_text(json.dumps(index))
    whole = (data / "shard.00003.mds").read_bytes()
    (data / "shard.00003.mds").write_bytes(whole[:-1])
    assert mds.run("verify data --add-hashes") == 1
    assert json.loads((data / "index.json").read_text()) == index
    (data / "shard.00003.mds").write_bytes(whole)
    mds("verify data --add-hashes")
    for entry, hashed in zip(index["shards"], entries(data), strict=True):
        entry["raw_data"]["hashes"] = hashed["raw_data"]["hashes"]
        assert list(entry["raw_data"]["hashes"]) == ["xxh3_64"]
    assert json.loads((data / "index.json").read_text()) == index


def as_tokens(number):
    return [number] * (1 + number % 3)


#: The options of a data set, and of its batches.
PACKED = {"pack": Pack(4, column="id"), "transforms": {"id": as_tokens}, "columns": ["id"]}
RUNS = {
    "plain": ({}, {}),
    "steps": ({}, {"steps": 70}),
    "lanes": ({}, {**PACKED, "steps": 70, "count": False}),
    "counted": ({}, PACKED),
    "mixture": ({"mixture": Mixture({0: [1, 1]})}, {}),
    "packed mixture": ({"mixture": Mixture({0: [1, 1]})}, {**PACKED, "steps": 70}),
}


def read(kind, folders, state=None, steps=None):
    """Some batches' ids, and the state after them."""
    of_dataset, of_batches = RUNS[kind]
    streams = [Stream(local=it, name=name) for it, name in zip(folders, "ab", strict=True)]
    dataset = StreamingDataset(streams=streams, batch_size=4, shuffle=True, **of_dataset)
    if state:
        dataset.load_state_dict(json.loads(json.dumps(state)))
    batches = dataset.batches(**of_batches)
    column = "input_ids" if "pack" in of_batches else "id"
    return [batch[column].tolist() for batch in islice(batches, steps)], batches.state_dict()


@pytest.mark.parametrize("kind", RUNS)
def test_a_state_follows_its_data_and_is_refused_for_any_other(tmp_path, kind):
    a, b, other = (write_numbers(tmp_path / str(at), first=at) for at in [0, 100, 200])
    whole, _ = read(kind, [a, b])
    _, state = read(kind, [a, b], steps=9)
    moved = shutil.move(b, tmp_path / "moved")
    assert read(kind, [a, moved], state)[0] == whole[9:]
    for wrong in [a, other], [moved, a]:
        with pytest.raises(ValueError, match=r"same shape.* but other content"):
            read(kind, wrong, state)


@pytest.mark.parametrize("kind", RUNS)
def test_a_state_goes_on_after_hashes_are_added_and_then_knows_them(mds, kind):
    a, b, other = (write_numbers(mds.folder / str(at), first=at, hashes=[]) for at in [0, 100, 200])
    whole, _ = read(kind, [a, b])
    _, state = read(kind, [a, b], steps=5)
    for folder in a, b, other:
        mds(f"verify {folder} --add-hashes")
    later, state = read(kind, [a, b], state, steps=4)
    assert later + read(kind, [a, b], state)[0] == whole[5:]
    with pytest.raises(ValueError, match="other content"):
        read(kind, [a, other], state)


def state_after(dataset, samples):
    seen = [it["id"] for it in islice(dataset, samples)]
    return seen, dataset.state_dict(samples, False)


@pytest.mark.parametrize("hashes", [None, []])
def test_a_state_finishes_its_epoch_after_an_append_but_not_after_a_rewrite(mds, hashes):
    data = write_numbers(mds.folder / "data", hashes=hashes)
    opened = partial(StreamingDataset, local=data, batch_size=4, shuffle=True)
    seen, state = state_after(opened(), 40)
    mds.put("more.jsonl", lines(map(sample, range(100, 130))))
    mds("convert more.jsonl --out data --append")
    grown = opened()
    grown.load_state_dict(state)
    assert sorted(seen + ids(grown)) == ALL and len(ids(grown)) == 130
    if hashes is None:
        write_numbers(data, first=200, exist_ok=True)
        mds("convert more.jsonl --out data --append")
        with pytest.raises(ValueError, match="can't give the same order"):
            opened().load_state_dict(state)


@pytest.mark.parametrize(
    "change", ["copied", "added last", "put in", "renamed", "resized", "sorted"]
)
def test_a_corpus_is_known_by_its_files(mds, change):
    def put(name, first, space="", step=1):
        numbers = range(first, first + 25)[::step]
        mds.put(f"corpus/{name}.jsonl", lines(map(sample, numbers)) + space)

    def opened(folder="corpus", **options):
        return StreamingDataset(
            local=mds.folder / folder, format="json", batch_size=5, shuffle=True, **options
        )

    for number, name in enumerate("bcde"):
        put(name, 25 * number)
    seen, state = state_after(opened(), 40)
    if change == "renamed":
        (mds.folder / "corpus/c.jsonl").unlink()
    if change == "sorted":
        put("c", 25, step=-1)
    elif change != "copied":
        name = {"added last": "f", "put in": "a", "renamed": "c2", "resized": "c"}[change]
        put(name, 500, space="\n" * (change == "resized"))
    shutil.copytree(mds.folder / "corpus", mds.folder / "copy", copy_function=shutil.copyfile)
    dataset = opened("copy", columns=["id"])
    if change in ["copied", "added last"]:
        dataset.load_state_dict(state)
        assert sorted(seen + [it["id"] for it in dataset]) == ALL
    else:
        with pytest.raises(ValueError, match="can't give the same order"):
            dataset.load_state_dict(state)


def test_a_cache_and_an_open_data_set_stay_valid_when_hashes_are_added(mds, served, open_served):
    write_numbers(served.root, hashes=[])
    for path in served.root.iterdir():
        os.utime(path, (path.stat().st_mtime - 60,) * 2)
    running = [open_served(), StreamingDataset(local=served.root, batch_size=1)]
    assert [it[0]["id"] for it in running] == [0, 0]
    mds(f"verify {served.root} --add-hashes")
    assert [ids(it) for it in running] == [ALL, ALL]
    fetched = served.shard_bytes()
    assert ids(open_served()) == ALL
    # One shard is compared, since another data set of this shape would look the same.
    assert served.shard_bytes() - fetched <= 600


def doubled(batch):
    return {"y": [2 * it for it in batch["id"]]}


def tripled(batch):
    return {"y": [3 * it for it in batch["id"]]}


def derived(data, out, function=doubled, column="y", **options):
    dataset = data if isinstance(data, StreamingDataset) else StreamingDataset(local=data)
    assert derive(dataset, function, out=out, columns={column: "int"}, **options)
    return str(out)


def test_derive_and_export_go_on_only_from_results_of_the_same_data(mds):
    def write(changed):
        with MDSWriter(out=mds.folder / "data", columns={"id": "int"}, exist_ok=True) as out:
            for number in ALL:
                out.write({"id": number + changed * (number == 50)})

    export = "export {} --out exported --format jsonl --resume"
    write(False)
    derived(mds.folder / "data", mds.folder / "out")
    mds(export.format("data"))
    derived(shutil.copytree(mds.folder / "data", mds.folder / "copy"), mds.folder / "out")
    assert "an earlier run" in mds(export.format("copy"))
    write(True)
    with pytest.raises(ValueError, match="made from other data"):
        derived(mds.folder / "data", mds.folder / "out")
    assert mds.run(export.format("data")) == 1 and "made from other data" in mds.told


def test_derive_goes_on_only_from_results_of_the_same_function(numbers, tmp_path):
    out = derived(numbers, tmp_path / "out")
    with pytest.raises(ValueError, match="by another function") as refusal:
        derived(numbers, out, tripled)
    version = str(refusal.value).split('version="')[1].rstrip('"')
    derived(numbers, out, tripled, version=version)
    with pytest.raises(ValueError, match="by another function"):
        derived(numbers, out, version=2)

    class Shifted(StreamingDataset):
        def get_item(self, sample_id):
            return {"id": sample_id + 1}

    with pytest.raises(ValueError, match="by another function"):
        derived(Shifted(local=numbers), out)


CODE = """
import functools
DEVICE = "cuda:0"
def helper(x, scale=2): return x * scale if x in {"a", "b", "c"} else 0
def noted(function):
    @functools.wraps(function)
    def wrapper(batch): return function(batch) or 5
    return wrapper
class Model:
    def __call__(self, x): return self.forward(x)
    def forward(self, x): return x - 7
model = Model()
@noted
def function(batch): return [helper(it) + model(it) + 1 for it in batch], DEVICE
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("cuda:0", "cuda:1", True),
        ("@noted", "# A comment.\n\n@noted", True),
        ("+ 1 for", "+ 2 for", False),
        ("x * scale", "x + scale", False),
        ("scale=2", "scale=3", False),
        ("or 5", "or 6", False),
        ("x - 7", "x - 8", False),
    ],
)
def test_a_functions_version_follows_its_code(old, new, is_same):
    def version(code):
        exec(code, names := {"__name__": "script"})
        return code_version(partial(names["function"]))

    assert (version(CODE) == version(CODE.replace(old, new))) == is_same


def test_a_functions_version_is_the_same_in_every_process():
    code = CODE + "from mds_streaming.writer.code_version import code_version\n"
    code += "print(json.dumps(code_version(function)))"
    started = [start_light(code, env={"PYTHONHASHSEED": str(seed)}) for seed in range(3)]
    assert len(set(map(result_of, started))) == 1


def test_derived_columns_join_only_to_their_data(numbers, tmp_path, mds):
    def joined(base, *sides):
        stream = Stream(local=base, join=[Stream(local=it) for it in sides])
        return StreamingDataset(streams=[stream], batch_size=1)

    other = write_numbers(tmp_path / "other", first=100)
    y = derived(numbers, tmp_path / "y")
    z = derived(y, tmp_path / "z", lambda batch: {"z": [it + 1 for it in batch["y"]]}, "z")
    copy = shutil.copytree(numbers, tmp_path / "copy")
    for members in [copy, y, z], [numbers, z], [y, numbers], [z, y]:
        row = joined(*members)[7]
        assert row.get("y", 14) == 14 and row.get("z", 15) == 15 and row.get("id", 7) == 7
    mds("convert y --out shuffled --shuffle 1")
    with pytest.raises(ValueError, match="converted after it was derived"):
        joined(numbers, mds.folder / "shuffled")
    again = derived(mds.folder / "shuffled", tmp_path / "again", lambda it: {"z": it["y"]}, "z")
    assert joined(mds.folder / "shuffled", again)[7].keys() == {"y", "z"}
    for members in [other, y], [other, y, z], [y, other]:
        with pytest.raises(ValueError, match=r"/y was derived from other data than .*other"):
            joined(*members)


def test_columns_of_a_corpus_join_to_a_copy_with_any_choice_of_columns(mds):
    mds.put("corpus/a.jsonl", lines(map(sample, ALL)))
    mds.put("other/a.jsonl", lines(map(sample, reversed(ALL))))
    corpus = StreamingDataset(local=mds.folder / "corpus", format="json", columns=["id"])
    side = derived(corpus, mds.folder / "y")
    shutil.copytree(mds.folder / "corpus", mds.folder / "copy", copy_function=shutil.copyfile)

    def joined(name):
        stream = Stream(local=mds.folder / name, format="json", join=[Stream(local=side)])
        return StreamingDataset(streams=[stream])

    assert joined("copy")[7] == sample(7) | {"y": 14}
    with pytest.raises(ValueError, match="derived from other data"):
        joined("other")


@pytest.mark.parametrize("in_place", [False, True])
def test_streams_whose_classes_differ_are_not_read_together(mds, in_place):
    for name, classes in ("one", ["ant", "cat"]), ("two", ["cat", "dog"]), ("same", ["ant"]):
        for it in classes:
            mds.put(f"raw/{name}/{it}/0.jpg", b"\xff\xd8\xff\xe0")
        mds(f"convert raw/{name} --out mds/{name}")

    def opened(names, **options):
        root, format = ("raw", "image") if in_place else ("mds", None)
        streams = [Stream(local=mds.folder / root / it, format=format) for it in names]
        return StreamingDataset(streams=streams, **options)

    with pytest.raises(ValueError, match=r'two.* can.t be read together.*is "cat" here, but "ant"'):
        opened(["one", "two"])
    assert opened(["one", "same"]).num_samples == 3
    assert opened(["one", "two"], columns=["image"]).num_samples == 4


def test_streams_whose_tokenizers_differ_are_not_read_together(mds, served, cache):
    from tokenizers import Tokenizer, models, pre_tokenizers

    mds.put("in.jsonl", lines([{"text": "a b c a"}] * 9))
    for name, words, length in ("one", "abc", 4), ("two", "cba", 4), ("short", "abc", 2):
        tokenizer = Tokenizer(models.WordLevel({it: at for at, it in enumerate(words)}, "a"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        mds.put(f"{name}.json", tokenizer.to_str())
        flags = f"--tokenizer {name}.json --concat-tokens {length} --eos-text c"
        mds(f"convert in.jsonl --out {served.root}/{name} {flags}")

    def opened(*names):
        streams = [Stream(remote=f"{served.url}/{it}", local=cache / it) for it in names]
        return StreamingDataset(streams=streams)

    with pytest.raises(ValueError, match=r"/two can't be read together.*another vocabulary"):
        opened("one", "two")
    assert len(opened("one", "short").streams) == 2
