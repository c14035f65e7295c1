"""A whole run from one job file: `from_config` and `mds trace` build what Python would."""

import json
import pickle
from itertools import islice

import numpy as np
import pytest

from documents import END, gpt2, paragraphs, write, write_ids, write_texts
from mds_streaming import Bucket, Mixture, Pack, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming import transforms as T
from mds_streaming._native import JobFile
from mds_streaming.integrations.shifted import options_for
from mds_streaming.transforms import Chat, FromBytes, Tokenize
from pictures import saved, scene, write_images

TEMPLATE = (
    "{{ tools | tojson }}{{ mood }}"
    "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}<|endoftext|>{% endfor %}"
)
CHAT = {
    "template": TEMPLATE,
    "train_on": "last",
    "tools": [{"name": "zoë", "about": 1.5}],
    "variables": {"mood": "calm", "a": None},
}
SETTINGS = {"shuffle": True, "batch_size": 4, "with_ids": True}


def shout(text):
    return text.upper()


@pytest.fixture
def job(mds, monkeypatch):
    monkeypatch.chdir(mds.folder)
    texts = paragraphs(60)
    write_texts("web", texts)
    write("pairs", {"q": "str", "a": "str"}, [{"q": it[:20], "a": it[20:60]} for it in texts[9:]])
    write("raw", {"ids": "bytes"}, [{"ids": bytes(2 * it)} for it in range(1, 50)])
    turns = [[{"role": role, "content": it[:50]} for role in ["user", "assistant"]] for it in texts]
    write("chat", {"messages": "json"}, [{"messages": it} for it in turns])
    chat = CHAT | {"tokenizer": gpt2(), "template": mds.put("chat.jinja", TEMPLATE)}
    tokenize = {"Tokenize": {"tokenizer": gpt2(), "eos_text": END, "max_length": 99}}
    streams = {
        "web": {"where": "id % 3 > 0", "exclude": [1, 2], "transforms": {"text": [tokenize]}},
        "pairs": {"transforms": {"q, a": tokenize}},
        "raw": {"transforms": {"ids": {"FromBytes": {"dtype": "uint16", "output": "input_ids"}}}},
        "chat": {"transforms": {"messages": {"Chat": chat}}},
    }
    return SETTINGS | {
        "streams": {name: own | {"local": name} for name, own in streams.items()},
        "mixture": {"phases": {0: 1}},
        "pack": {"length": 128},
        "bucket": 2,
        "on_error": "skip",
        "count": False,
        "steps": 12,
    }


def by_hand(*before):
    tokenize = Tokenize(gpt2(), eos_text=END, max_length=99)
    own = {
        "web": {
            "where": "id % 3 > 0",
            "exclude": [1, 2],
            "transforms": {"text": [*before, tokenize]},
        },
        "pairs": {"transforms": {("q", "a"): tokenize}},
        "raw": {"transforms": {"ids": FromBytes("uint16", output="input_ids")}},
        "chat": {"transforms": {"messages": Chat(gpt2(), **CHAT)}},
    }
    streams = [Stream(local=name, name=name, **it) for name, it in own.items()]
    dataset = StreamingDataset(streams=streams, mixture=Mixture({0: 1}), **SETTINGS)
    return dataset.batches(pack=Pack(128), bucket=2, on_error="skip", count=False, steps=12)


def rows(batches):
    return [(batch["input_ids"].tolist(), batch["labels"].tolist()) for batch in batches]


def test_the_file_gives_the_batches_of_the_same_job_in_python(job):
    job["streams"]["web"]["transforms"]["text"].insert(0, "shout")
    dataset = StreamingDataset.from_config(job, functions={"shout": shout})
    copy = pickle.loads(pickle.dumps(dataset))
    options = {"pack": Pack(128), "bucket": Bucket(2), "on_error": "skip", "count": False}
    assert copy.batch_options == options | {"steps": 12}
    assert rows(dataset.batches(**dataset.batch_options)) == rows(by_hand(shout)) != rows(by_hand())
    assert StreamingDataset(local="web").batch_options == {}


def test_trace_builds_the_same_transforms(mds, job):
    batches = by_hand()
    list(islice(batches, 4))
    mds.put("state.json", json.dumps(batches.state_dict()))
    ids = list(batches)[-1]["sample_id"]
    mds.put("job.json", json.dumps(job))
    for flags in ["", "--state state.json"]:
        lines = mds(f"trace --config job.json --step 11 --ids {flags}").splitlines()
        assert {json.loads(line)["id"] for line in lines} == set(np.unique(ids)) - {-1}


def test_a_function_is_never_imported_or_passed_over_in_silence(mds, job):
    with pytest.warns(UserWarning, match="doesn't name .'shout'"):
        StreamingDataset.from_config(job, functions={"shout": shout})
    job["transforms"] = {"input_ids": "os.system"}
    with pytest.raises(ValueError, match=r"names the function 'os\.system', and never imports"):
        StreamingDataset.from_config(job)
    assert mds.run(f"trace --config {mds.put('job.json', json.dumps(job))} --step 0") == 1
    assert 'function "os.system"' in mds.told


def test_tokenize_is_one_of_the_transforms_and_is_loaded_only_for_batches(job):
    plain = {"local": "web", "batch_size": 4, "pack": {"length": 64}, "where": "id > 9"}
    dataset = StreamingDataset.from_config(plain | {"tokenize": {"tokenizer": gpt2()}})
    options = {"pack": Pack(64), "where": "id > 9", "transforms": {"text": Tokenize(gpt2())}}
    expected = rows(StreamingDataset(local="web", batch_size=4).batches(**options))
    assert rows(dataset.batches(**dataset.batch_options)) == expected
    dataset = StreamingDataset.from_config(plain | {"tokenize": {"tokenizer": "./gone.json"}})
    with pytest.raises((OSError, ValueError), match=r"gone\.json"):
        dataset.batches(**dataset.batch_options)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"transforms": ["a"]}, "`transforms`: it must map columns"),
        ({"transforms": {"a,": "f"}}, "a key must be a column"),
        ({"transforms": {"a": []}}, "`transforms.a`: a transform must be"),
        ({"transforms": {"a": "Tokenize"}}, "one class with its arguments"),
        ({"transforms": {"a": {"Rotate": {}}}}, "`transforms.a.Rotate`: a job file has"),
        ({"transforms": {"a": {"Resize": 8}}}, "`transforms.a.Resize`: its arguments must have"),
        ({"transforms": {"a": {"Chat": {}}}}, "`transforms.a.Chat.tokenizer`: it is missing"),
        ({"transforms": {"a": {"Chat": {"tokenizer": "t", "tools": 1}}}}, "Chat.tools`"),
        ({"transforms": {"a": {"Tokenize": {"tokenizer": "t", "column": "b"}}}}, "no such setting"),
        ({"transforms": {"a": {"FromBytes": {"dtype": "uint8", "shape": -2}}}}, "an axis must"),
        ({"transforms": {"text": "f"}, "tokenize": {"tokenizer": "t"}}, "the same columns"),
        ({"transforms": {"a": {"Chat": {"tokenizer": "t", "template": "x.jinja"}}}}, "`: x.jinja"),
        ({"bucket": {"by": "a"}}, "`bucket.window`: it is missing"),
        ({"on_error": "ignore"}, "raise or skip"),
        ({"exclude": [1]}, "`exclude`: there is no such setting"),
        ({"streams": [{"local": "a", "exclude": 3}]}, "`streams.0.exclude`: it must list ids"),
        ({"streams": [{"local": "a", "join": [{"local": "b", "where": "x"}]}]}, "is joined to"),
    ],
)
def test_a_wrong_key_is_named(keys, cause):
    with pytest.raises(ValueError, match=cause):
        StreamingDataset.from_config({"local": "a", **keys})


def test_no_pass_goes_without_the_files_options(tmp_path):
    job = {"local": write_ids(tmp_path / "ids"), "batch_size": 2, "where": "input_ids | length > 9"}
    job |= {"pack": {"length": 32, "method": "best_fit", "multiple_of": 4}, "steps": 3}
    dataset = StreamingDataset.from_config(job)
    for read in [dataset.batches, dataset.plan, dataset.__iter__]:
        with pytest.raises(ValueError, match="the job file has `where`"):
            read()
    with pytest.raises(ValueError, match="the job file has `where`"):
        next(iter(StreamingDataLoader(dataset, batch_size=2)))

    pack, options = options_for(dataset, 32, {"lanes": 2}, {"bucket": 2})
    assert pack == Pack(32, method="best_fit", lanes=2, layout="shifted", multiple_of=4)
    assert options == {"where": job["where"], "bucket": 2, "tensors": "torch"}
    with pytest.raises(ValueError, match="rows of 64 tokens"):
        options_for(dataset, 64, {}, {})
    del dataset.batch_options["where"]
    assert sum(1 for _ in dataset) == 203


def test_transforms_for_images_are_those_of_python(tmp_path):
    folder = write_images(tmp_path / "images", [saved(scene(30, 40, seed)) for seed in range(8)])

    def pixels(chain, **options):
        (path := tmp_path / "job.yaml").write_text(
            f"{{local: {folder}, batch_size: 8, transforms: {{image: {chain}}}}}"
        )
        dataset = StreamingDataset.from_config(path)
        (batch,) = dataset.batches(**dataset.batch_options | options)
        return batch["small"]

    sometimes = "{RandomApply: {transforms: [RandomGrayscale, {ColorJitter: {hue: 0.2}}]}}"
    chain = f"[Decode, {{Views: {{small: [2, [{{RandomCrop: {{size: 9}}}}, {sometimes}]]}}}}]"
    view = [T.RandomCrop(9), T.RandomApply([T.RandomGrayscale(), T.ColorJitter(hue=0.2)])]
    in_python = {"image": [T.Decode(), T.Views(small=(2, view))]}
    np.testing.assert_array_equal(pixels(chain), pixels(chain, transforms=in_python))
    for wrong in ["{Decode: {channels_last: no}}", "{Resize: {sise: 8}}"]:
        with pytest.raises(ValueError, match=r"the job file's `\w+`: .*(channels_last|sise)"):
            pixels(wrong)


def test_a_job_file_knows_every_transform_for_images():
    for name in set(T.__all__) - {
        "Apply",
        "Chat",
        "FromBytes",
        "PerStream",
        "QwenProcessor",
        "Tokenize",
        "Transform",
    }:
        job = JobFile.parse(json.dumps({"local": "any", "transforms": {"image": name}}))
        assert json.loads(job.batch_arguments())["transforms"] == [[["image"], [[name, {}]]]]
