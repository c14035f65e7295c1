"""`dataset.plan` and `mds plan` for packed jobs, against real runs."""

import json

import numpy as np
import pyarrow
import pytest

from command import parquet
from documents import gpt2, paragraphs, write
from mds_streaming import Mixture, Pack, Stream, StreamingDataset
from mds_streaming.transforms import Chat, Tokenize

TEMPLATE = "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}<|endoftext|>{% endfor %}"


def write_lengths(folder, lengths, quality=None, size_limit=80_000):
    quality = np.random.default_rng(0).random(len(lengths)) if quality is None else quality
    samples = (
        {"input_ids": np.ones(length, np.uint32), "quality": own}
        for length, own in zip(lengths, quality, strict=True)
    )
    return write(folder, {"input_ids": "ndarray:uint32", "quality": "float64"}, samples, size_limit)


def heavy_tailed(count, median, sigma=1.2, seed=1):
    return np.random.default_rng(seed).lognormal(np.log(median), sigma, count).astype(int) + 1


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """`web` is too large to be measured whole."""
    root, rng, texts = tmp_path_factory.mktemp("plan"), np.random.default_rng(2), paragraphs()
    turn = lambda role: {"role": role, "content": texts[rng.integers(len(texts))]}  # noqa: E731
    chats = [[turn(role) for role in ["user", "assistant"] * (1 + at % 3)] for at in range(1500)]
    chats[::50] = [[turn("user")]] * 30
    return {
        "web": write_lengths(root / "web", heavy_tailed(40_000, 100)),
        "books": write_lengths(root / "books", heavy_tailed(120, 2000, 0.8)),
        "chat": write(root / "chat", {"messages": "json"}, [{"messages": it} for it in chats]),
    }


def opened(batch_size=16, **options):
    return StreamingDataset(shuffle=True, with_ids=True, batch_size=batch_size, **options)


def tokens_by_step(batches, streams):
    """Each stream's, and last the padding."""
    ids = (batch["stream_id"].ravel() % (streams + 1) for batch in batches)
    return np.array([np.bincount(own, minlength=streams + 1) for own in ids])


def figures(plan, name):
    return [stream[name] for stream in plan["streams"].values()]


def test_a_mixture_gives_and_loses_what_was_planned(data):
    def dataset():
        streams = [
            Stream(local=data["web"], name="web", where="quality > 0.3", exclude=range(0, 9000, 9)),
            Stream(local=data["books"], name="books"),
            Stream(
                local=data["chat"], name="chat", transforms={"messages": Chat(gpt2(), TEMPLATE)}
            ),
        ]
        phases = {0: [8, 2, 1], "4m tokens": [6, 2, 2]}
        return opened(streams=streams, mixture=Mixture(phases, ramp=True, max_epochs={"books": 2}))

    truncating = Pack(512, overlong="truncate", method="best_fit")
    for options in [{"pack": truncating, "steps": 700}, {"pack": Pack(4096), "steps": 130}]:
        run = dataset()
        plan = run.plan(**options)
        assert run.stats()["samples"] == 0
        batches = list(run.batches(**options))
        tokens, stats = tokens_by_step(batches, 3), run.stats()
        web, books, chat = plan["streams"].values()
        assert 0 < web["error"] < 0.03 and books["error"] == chat["error"] == 0
        assert figures(plan, "tokens") == pytest.approx(tokens.sum(axis=0)[:3], rel=0.02)
        assert plan["padding_tokens"] == pytest.approx(tokens[:, 3].sum(), abs=0.005 * tokens.sum())
        # `stats` has what was read ahead too. Where documents are split, a row goes on with one.
        first = 0 if options["pack"] is truncating else 1
        starts = ((it["stream_id"] == 0) & (it["position_ids"] == 0) for it in batches)
        kept = web["samples"] - web["dropped_by_where"] - web["excluded_samples"]
        assert kept == pytest.approx(sum(own[:, first:].sum() for own in starts), rel=0.02)
        chats = sum(((it["stream_id"] == 2) & (it["position_ids"] == 0)).sum() for it in batches)
        kept = chat["samples"] - chat["skipped_samples"] - chat["dropped_as_overlong"]
        assert kept == pytest.approx(chats, rel=0.02)
        assert books["epochs"] == pytest.approx(2) and web["runs_out_at"] is None
        assert books["runs_out_at"] == pytest.approx(tokens[:, 1].nonzero()[0][-1], rel=0.02, abs=1)
        half = np.searchsorted(tokens[:, 1].cumsum(), books["tokens_per_epoch"])
        assert books["first_epoch_ends_at"] == pytest.approx(half, rel=0.02, abs=1)
        assert web["dropped_by_where"] == pytest.approx(stats["dropped_by_where"], rel=0.04)
        assert web["excluded_samples"] == pytest.approx(1000 * web["epochs"], abs=1)
        assert chat["skipped_samples"] == pytest.approx(stats["skipped_samples"], rel=0.1)
        overlong = sum(figures(plan, "truncated_documents") + figures(plan, "dropped_as_overlong"))
        # `stats` also counts the documents that are split, which lose nothing.
        losing = stats["overlong_samples"] if options["pack"] is truncating else 0
        assert overlong == pytest.approx(losing, rel=0.05)


@pytest.mark.parametrize(
    "pack",
    [
        Pack(256),
        Pack(256, method="best_fit", overlong="drop"),
        Pack(256, multiple_of=32, overlong="truncate"),
        Pack(1024, max_pieces=4),
    ],
    ids=["concat", "drop", "multiple_of", "max_pieces"],
)
def test_an_epoch_without_a_mixture(data, pack):
    streams = [Stream(local=data["web"], choose=10_000), Stream(local=data["books"], repeat=2)]
    dataset = opened(streams=streams)
    plan = dataset.plan(pack=pack)
    tokens = tokens_by_step(dataset.batches(pack=pack), 2)
    assert plan["steps"] == pytest.approx(len(tokens), rel=0.02)
    assert figures(plan, "tokens") == pytest.approx(tokens.sum(axis=0)[:2], rel=0.03)
    assert plan["padding_tokens"] == pytest.approx(tokens[:, 2].sum(), abs=0.01 * tokens.sum())
    assert figures(plan, "epochs") == pytest.approx([0.25, 2])
    assert figures(plan, "overlap") == [0, 0]


def test_what_is_counted_is_exact(data):
    lengths, dataset = heavy_tailed(40_000, 100), opened(local=data["web"])
    for asked in [{"exact": True}, {"count": True}]:
        (own,) = dataset.plan(pack=Pack(300, overlong="truncate"), **asked)["streams"].values()
        assert own["error"] == 0 and own["tokens"] == lengths.clip(max=300).sum()
        assert own["truncated_documents"] == (lengths > 300).sum()
        assert own["lost_tokens"] == lengths.sum() - own["tokens"]


def test_the_stated_error_covers_the_truth_also_of_a_sorted_stream(data, tmp_path):
    lengths = heavy_tailed(30_000, 100)
    by_shard = np.repeat(np.random.default_rng(3).random(100), 300)
    cases = {
        data["web"]: (heavy_tailed(40_000, 100), np.random.default_rng(0).random(40_000)),
        write_lengths(tmp_path, lengths, by_shard): (lengths, by_shard),
    }
    errors = []
    for folder, (lengths, quality) in cases.items():
        misses = 0
        for seed in range(4):
            dataset = opened(local=folder, shuffle_seed=seed)
            plan = dataset.plan(pack=Pack(512), where="quality > 0.3")
            (own,) = plan["streams"].values()
            misses += abs(lengths[quality > 0.3].sum() / own["tokens"] - 1) > own["error"]
        assert misses <= 1
        errors.append(own["error"])
    assert errors[0] < 0.03 < errors[1] and "known only to within" in plan["notices"][0]


def test_raw_text_in_place(tmp_path):
    texts, rng = paragraphs(), np.random.default_rng(4)
    for file in range(6):
        sizes = heavy_tailed(1500, 4, 1.0, seed=file)
        rows = ["\n".join(texts[at] for at in rng.integers(len(texts), size=it)) for it in sizes]
        (tmp_path / f"{file}.parquet").write_bytes(parquet(pyarrow.table({"text": rows})))
    streams = [Stream(remote=str(tmp_path / "*.parquet"), format="parquet")]
    # Many streams make each one's sample small.
    streams += [Stream(local=write(tmp_path / "small", {"text": "str"}, [{"text": "a"}]))] * 31
    dataset = opened(streams=streams, mixture=Mixture({0: {0: 1}}))
    options = {"pack": Pack(512), "transforms": {"text": Tokenize(gpt2())}, "steps": 9}
    sampled, exact = (dataset.plan(**options, exact=it)["streams"]["0"] for it in [False, True])
    assert 0 < sampled["error"] < 0.02 and exact["error"] == 0
    assert sampled["tokens_per_epoch"] == pytest.approx(exact["tokens_per_epoch"], rel=0.02)


def test_the_overlap_is_what_is_unseen_when_the_first_document_repeats(tmp_path):
    lengths = heavy_tailed(6400, 20, 1.0)
    folder, unseen = write_lengths(tmp_path, lengths), []
    options = {"pack": Pack(64), "steps": 60, "count": False}
    for seed in range(8):
        dataset = opened(64, local=folder, shuffle_seed=seed)
        seen = np.zeros(len(lengths), int)
        (plan,) = dataset.plan(**options)["streams"].values()
        for batch in dataset.batches(**options):
            seen += np.bincount(batch["sample_id"].ravel(), minlength=len(lengths))
            if (seen > lengths).any():
                break
        unseen.append(1 - np.minimum(seen, lengths).sum() / lengths.sum())
    assert plan["overlap"] == pytest.approx(np.mean(unseen), rel=0.15)
    assert opened(64, local=folder).plan(pack=Pack(64), steps=60)["streams"]["0"]["overlap"] == 0


@pytest.mark.parametrize("count", [None, False])
def test_caps_end_the_run_where_it_was_planned(data, count):
    streams = [Stream(local=data["books"]), Stream(local=data["web"], subset=range(8000))]
    dataset = opened(streams=streams, mixture=Mixture({0: [1, 1]}, max_epochs=1))
    options = {"pack": Pack(256), "steps": 5000, "count": count}
    plan, steps = dataset.plan(**options), 0
    with pytest.raises(ValueError, match="the mixture ends"):
        for _ in dataset.batches(**options):
            steps += 1
    assert plan["ends_early"] and f"about {plan['steps']} of its 5000" in str(plan)
    assert plan["steps"] == pytest.approx(steps, rel=0.01 if count is None else 0.1)


def test_the_rows_that_an_uncounted_cap_frees_go_to_uncounted_streams(data):
    books = Stream(local=data["books"])
    streams = [Stream(local=data["web"], subset=range(2000)), Stream(local=data["web"])]
    first = opened(streams=streams, mixture=Mixture({0: [1, 1]}, max_epochs={0: 1}))
    batches = first.batches(pack=Pack(256), steps=1, count=False)
    next(batches)
    # The stream that joins later is small, and so is counted.
    mixture = Mixture({16: [1, 1, 1]}, max_epochs={0: 1})
    second = opened(streams=[*streams, books], mixture=mixture)
    second.load_state_dict(batches.state_dict())
    plan = second.plan(pack=Pack(256), steps=800)
    tokens = tokens_by_step(second.batches(pack=Pack(256), steps=800), 3)
    assert figures(plan, "is_counted") == [False, False, True]
    assert figures(plan, "tokens") == pytest.approx(tokens.sum(axis=0)[:3], rel=0.02)


def test_a_resumed_run_is_planned_with_its_past(data):
    def dataset(batch_size):
        streams = [Stream(local=data["web"]), Stream(local=data["books"])]
        return opened(batch_size, streams=streams, mixture=Mixture({0: [3, 1]}))

    first = dataset(8)
    first.set_weights([1, 1], at_sample=800)
    batches = first.batches(pack=Pack(128), steps=200)
    tokens = tokens_by_step(batches, 2)
    second = dataset(16)
    second.load_state_dict(batches.state_dict())
    options = {"pack": Pack(512), "steps": 300}
    plan = second.plan(**options)
    tokens = np.concatenate([tokens, tokens_by_step(second.batches(**options), 2)])
    assert len(tokens) == plan["steps"] == 300
    assert figures(plan, "tokens") == pytest.approx(tokens.sum(axis=0)[:2], rel=0.01)
    books = plan["streams"]["1"]
    step = np.searchsorted(tokens[:, 1].cumsum(), books["tokens_per_epoch"])
    assert books["first_epoch_ends_at"] == pytest.approx(step, abs=1)
    assert second.plan(**options) == plan


def test_functions_run_and_a_loss_that_stops_the_run_is_told(data):
    def halves(ids):
        yield from [ids[::2], ids[1::2]] if len(ids) > 2000 else []

    lengths = heavy_tailed(120, 2000, 0.8)
    plan = opened(local=data["books"]).plan(pack=Pack(64), transforms={"input_ids": halves})
    assert plan["tokens"] == lengths[lengths > 2000].sum()
    assert plan["streams"]["0"]["dropped_by_transforms"] == (lengths <= 2000).sum()
    options = {"pack": Pack(128), "transforms": {"messages": Chat(gpt2(), TEMPLATE)}}
    assert "stops the run" in str(opened(local=data["chat"]).plan(**options))
    with pytest.raises(ValueError, match="of the trained tokens"):
        list(opened(local=data["chat"]).batches(**options))


def test_what_cannot_run_is_refused(data):
    streams = [Stream(local=data["books"], name="a", where="quality > 2")]
    shared = [Stream(local=data["books"], proportion=it) for it in [0.5, 0.5]]
    for dataset, options, cause in [
        (opened(local=data["books"]), {}, "needs `pack`"),
        (opened(streams=shared), {"pack": Pack(8)}, "`proportion` counts documents"),
        (opened(streams=streams), {"pack": Pack(8)}, "no token was found"),
        (
            opened(streams=streams, mixture=Mixture({0: 1})),
            {"pack": Pack(8), "steps": 5},
            "no token",
        ),
    ]:
        with pytest.raises(ValueError, match=cause):
            dataset.plan(**options)


def test_the_command_gives_the_same_and_forecasts_the_cache_in_documents(mds, data, served, cache):
    write_lengths(served.root, heavy_tailed(12_000, 20, 1.0), size_limit=1 << 15)
    name = "<b>\x1b&"
    job = {
        "streams": {
            "web": {"remote": served.url, "local": str(cache), "where": "quality > 0.5"},
            name: {"local": data["books"], "transforms": {"input_ids": "same"}},
        },
        "mixture": {"phases": {0: [3, 1]}},
        "shuffle": True,
        "shuffle_block_size": 500,
        "predownload": 16,
        "batch_size": 4,
        "pack": {"length": 256},
        "count": False,
        "steps": 200,
    }
    mds.put("job.json", json.dumps(job))
    report = json.loads(mds("plan --config job.json --json --html plan.html --cache kept"))
    assert "assumed to leave lengths unchanged (same)" in report["notices"][0]
    before = served.shard_bytes()
    dataset = StreamingDataset.from_config(job, functions={"same": lambda ids: ids})
    assert sum(1 for _ in dataset.batches(**dataset.batch_options)) == report["steps"] == 200
    fetched = served.shard_bytes() - before
    plan = dataset.plan(**dataset.batch_options)
    before = served.shard_bytes()
    for own in report["streams"]:
        assert plan["streams"][own["name"]].items() <= own.items()
    books = report["streams"][1]["epochs"] * 4 * plan["streams"][name]["tokens_per_epoch"]
    assert report["fetched_bytes"] == pytest.approx(fetched + books, rel=0.25)

    page, text = (mds.folder / "plan.html").read_text(), mds("plan --config job.json --cache kept")
    assert (
        "<td>&lt;b&gt;\\u{1b}&amp;<td>" in page and "<b>" not in page and "\x1b" not in page + text
    )
    assert text.startswith(str(plan).split("\n\nNote")[0]) and not mds.told
    shorter = json.loads(mds("plan --config job.json --json --steps 20 --cache kept"))
    assert shorter["tokens"] == 20 * 4 * 256 and served.shard_bytes() == before
    assert mds.run("plan --config job.json --epochs 3") == 1 and "--steps" in mds.told
    assert mds.run(f"plan {data['web']} --batch-size 1 --exact") == 1 and "`pack`" in mds.told


def test_steps_set_the_length_of_an_unpacked_job_too(mds, data):
    job = {"local": data["books"], "batch_size": 4, "where": "quality > 0.5", "steps": 70}
    assert (
        json.loads(mds(f"plan --config {mds.put('a.json', json.dumps(job))} --json"))["steps"] == 90
    )
    assert "no sample was read" in mds.told
    job["mixture"] = {"phases": {0: 1}}
    report = json.loads(mds(f"plan --config {mds.put('b.json', json.dumps(job))} --json"))
    assert report["steps"] == pytest.approx(70, abs=2)
    job["mixture"]["phases"]["1k tokens"] = 1
    assert mds.run(f"plan --config {mds.put('c.json', json.dumps(job))}") == 1
    assert "only packed rows count tokens" in mds.told
