"""A stream's own `where`, `exclude` and `transforms`."""

from collections import Counter

import numpy as np
import pytest
from tokenizers import Tokenizer

from documents import gpt2, paragraphs, write
from mds_streaming import Mixture, Pack, Pad, Split, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Chat, PerStream, Tokenize
from streams import STREAM, all_tokens, documents_in, of_stream, rows_of, run, write_stream
from support import batch_ids, write_numbers

LENGTHS = [at * 7 % 23 + 1 if at % 17 else 70 for at in range(240)]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {% if m.role == 'assistant' %}{% generation %}\
{{ m.content }}\n{% endgeneration %}{% else %}{{ m.content }}\n{% endif %}{% endfor %}"


@pytest.fixture
def folders(tmp_path):
    columns = ["input_ids", "content", "input_ids"]
    return [write_stream(tmp_path / str(at), at, LENGTHS, own) for at, own in enumerate(columns)]


def as_ids(content):
    return {"input_ids": content}


class Doubling(StreamingDataset):
    def __getitem__(self, at):
        sample = super().__getitem__(at)
        return sample | {"double": 2 * sample["score"]}


@pytest.mark.parametrize("first", [None, {"input_ids": np.copy}])
def test_a_subclasss_samples_must_have_the_columns_that_are_named(folders, first):
    streams = [
        Stream(local=folders[0], transforms=first),
        Stream(local=folders[1], transforms={"content": as_ids}),
    ]
    dataset = Doubling(streams=streams, mixture=Mixture({0: [1, 1]}), batch_size=8)
    batch = next(dataset.batches(columns=["input_ids", "double"], flat=["input_ids"]))
    assert set(batch["input_ids"] // STREAM) == {0, 1}
    assert "score" not in batch and len(batch["double"]) == 8
    with pytest.raises(ValueError, match="there is no column 'duoble'"):
        next(dataset.batches(columns=["input_ids", "duoble"], flat=["input_ids"]))


def halves(ids):
    yield from (half for half in np.array_split(ids, 2) if len(half))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("columns", [None, ["score"]])
def test_each_stream_follows_its_own(folders, workers, columns):
    streams = [
        Stream(local=folders[0], where="score > 4", subset=range(100, 240), exclude=[105, 7]),
        Stream(local=folders[1], transforms={"content": as_ids}),
        Stream(local=folders[2], exclude=range(0, 240, 2)),
    ]
    dataset = StreamingDataset(streams=streams, batch_size=4, shuffle=True)
    options = {"where": "score != 9", "transforms": {"input_ids": halves}, "columns": columns}
    loader = StreamingDataLoader(dataset, pack=Pack(32), num_workers=workers, **options)
    rows = [row for batch in loader for row in rows_of(batch)]
    kept = [
        lambda at: 4 < at % 10 < 9 and at >= 100 and at != 105,
        lambda at: at % 10 != 9,
        lambda at: at % 10 != 9 and at % 2,
    ]
    for number, own in enumerate(kept):
        assert sorted(of_stream(number, rows)) == all_tokens(number, LENGTHS, own)
    stats = dataset.stats()
    assert [stats[f"streams/{at}/excluded_samples"] for at in range(3)] == [1, 0, 120]
    assert dataset.id_in_stream(5) == (0, 105) and dataset.id_in_stream(141) == (1, 1)


def test_chats_stay_whole_beside_text_that_is_cut(tmp_path):
    texts, tokenizer = paragraphs(60), Tokenizer.from_file(gpt2())
    turns = [
        [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So. " * at}]
        for at in range(1, 20)
    ]
    web = write(tmp_path / "web", {"text": "str"}, ({"text": text} for text in texts))
    code = write(tmp_path / "code", {"content": "str"}, ({"content": text} for text in texts))
    chats = write(tmp_path / "chat", {"messages": "json"}, ({"messages": own} for own in turns))
    streams = [
        Stream(local=web),
        Stream(local=code, transforms={"content": lambda text: {"text": text.upper()}}),
        Stream(local=chats, transforms={"messages": Chat(gpt2(), template=TEMPLATE)}),
    ]
    mixture = Mixture({0: [1, 1, 1]})
    dataset = StreamingDataset(streams=streams, mixture=mixture, batch_size=6, with_ids=True)
    pieces, trained = {}, Counter()
    for batch in dataset.batches(transforms={"text": Tokenize(gpt2())}, pack=Pack(64), steps=6):
        for ids, labels, samples, of in zip(
            *map(batch.get, ["input_ids", "labels", "sample_id", "stream_id"]), strict=True
        ):
            assert of[0] == 2 or (samples >= 0).all()
            trained[of[0]] += (labels != -100).sum() / (samples >= 0).sum() / 12
            for sample in set(samples[samples >= 0].tolist()):
                pieces.setdefault(sample, []).append(tokenizer.decode(ids[samples == sample]))
    for sample, own in pieces.items():
        stream, at = dataset.id_in_stream(sample)
        if stream == 2:
            assert own[0] == f"user: Why?\nassistant: {'So. ' * (at + 1)}\n"
        else:
            assert all(text in [texts[at], texts[at].upper()][stream] for text in own)
    assert trained[2] < 0.85 < trained[0]


def test_what_would_be_ignored_is_refused(folders):
    def opened(**own):
        return StreamingDataset(streams=[Stream(local=folders[1], **own)], batch_size=4)

    for own in [{"where": "score > 1"}, {"exclude": []}, {"transforms": {"content": as_ids}}]:
        with pytest.raises(TypeError, match="use `batches`"):
            iter(opened(**own))
        with pytest.raises(ValueError, match="the stream with the `join`"):
            Stream(local=folders[0], join=[Stream(local=folders[1], **own)])
    with pytest.raises(ValueError, match=r"has the id 240, but .* has 240 samples"):
        opened(exclude=[240])
    with pytest.raises(ValueError, match='stream 0: `where` names "input_ids"'):
        opened(where="input_ids").batches()
    with pytest.raises(ValueError, match="input_idz"):
        own = opened(transforms={"content": as_ids})
        next(own.batches(transforms={"input_idz": np.negative}, pack=Pack(8)))


def test_a_streams_function_draws_otherwise_than_that_of_the_batches(numbers):
    def draw(before, rng):
        return rng.integers(1 << 30) - before * (before > 100)

    stream = Stream(local=numbers, transforms={"id": draw})
    batch = next(StreamingDataset(streams=[stream], batch_size=50).batches(transforms={"id": draw}))
    assert len(set(batch["id"].tolist())) == 50


@pytest.mark.parametrize("count", [False, True])
def test_streams_come_and_go_with_their_own_options(folders, count):
    def arguments(*numbers, where="score > 2", since=0):
        own = [{"where": where}, {"transforms": {"content": as_ids}}, {"exclude": [3]}]
        streams = [Stream(local=folders[at], name=str(at), **own[at]) for at in numbers]
        return lambda: {"streams": streams, "mixture": Mixture({since: 1}), "shuffle": True}

    options = {"pack": Pack(16), "count": count}
    first, states = run(arguments(0, 1), options, 3, ranks=2)
    second, states = run(arguments(2, 0, since=24), options, 3, states)
    third, _ = run(arguments(1, 2, 0, since=48), options, 3, states, ranks=4)
    for number in range(3):
        tokens = of_stream(number, first + second + third)
        assert len(set(tokens)) == len(tokens) > 200
    assert all(at % 10 > 2 for at in documents_in(of_stream(0, first + second + third)))
    with pytest.raises(ValueError, match=r"would be by .* in stream 1"):
        run(arguments(2, 0, where="score > 3", since=48), options, 1, states)


def test_per_stream_is_the_streams_own_transforms(tmp_path):
    texts = [{"text": text} for text in paragraphs(40)]
    folders = [write(tmp_path / name, {"text": "str"}, texts) for name in "abc"]

    def steps(count, state=None):
        streams = [Stream(local=folder) for folder in folders[:count]]
        each = PerStream(Tokenize(gpt2(), eos_text="!" * at) for at in range(count))
        mixture = Mixture({0: [1, 1, 0][:count]})
        options = {"transforms": {"text": each}, "pack": Pack(16)}
        return run(lambda: {"streams": streams, "mixture": mixture}, options, 2, state)

    _, state = steps(2)
    assert steps(3, state)[0] == steps(2, state)[0]


@pytest.mark.parametrize("has_mixture", [False, True])
@pytest.mark.parametrize("count", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"pack": Pack(32)},
        {"pack": Pack(32, method="best_fit"), "transforms": {"input_ids": halves}},
        {"pack": Pack(32), "bucket": 3},
    ],
    ids=["concat", "best_fit of a generator", "bucket"],
)
def test_samples_that_are_banned_at_a_resume_give_no_more(folders, has_mixture, count, options):
    def arguments(exclude):
        own = {"mixture": Mixture({0: [1]})} if has_mixture else {}
        return lambda: {"streams": [Stream(local=folders[0], exclude=exclude)], **own}

    options, banned = options | {"count": count}, set(range(0, 240, 3))
    before, states = run(arguments(None), options, 4, ranks=2)
    after, later = run(arguments(banned), options, 4, states, ranks=4)
    tokens = of_stream(0, before + after)
    assert len(set(tokens)) == len(tokens)
    assert not documents_in(of_stream(0, after)) & banned
    rest, _ = run(arguments(banned), options, 12, later)
    expected = set(all_tokens(0, LENGTHS, lambda at: at not in banned))
    assert expected <= {*tokens, *of_stream(0, rest)}

    # One rank's state makes the others' lanes again, with the exclusions of each step.
    assert run(arguments(banned), options, 12, later[1], ranks=2)[0] == rest
    dataset = StreamingDataset(batch_size=8, **arguments(banned)())
    dataset.load_state_dict(later)
    for step in range(8):
        rows = (before + after)[8 * step : 8 * step + 8]
        assert set(dataset.samples_at(step, **options)) == documents_in(of_stream(0, rows))
    assert documents_in(of_stream(0, run(arguments([]), options, 30, later)[0])) >= banned


def test_a_sample_that_ends_the_run_can_be_banned(folders):
    def fails(ids):
        assert ids[0] != 50 * 10**4
        return ids

    def arguments(exclude):
        return lambda: {"streams": [Stream(local=folders[0], exclude=exclude)]}

    options = {"pack": Pack(32), "transforms": {"input_ids": fails}, "count": False}
    _, state = run(arguments(None), options, 1)
    with pytest.raises(AssertionError):
        run(arguments(None), options, 10, state)
    assert {49, 51} <= documents_in(of_stream(0, run(arguments([50]), options, 10, state)[0]))


def test_a_new_run_drops_what_is_excluded(numbers):
    dataset = StreamingDataset(streams=[Stream(local=numbers, exclude=[3, 50])], batch_size=7)
    loader = StreamingDataLoader(dataset)
    assert len(loader) == 14 and batch_ids(loader) == [n for n in range(100) if n not in (3, 50)]


@pytest.mark.parametrize("has_mixture", [False, True])
@pytest.mark.parametrize("bucket", [None, 4])
def test_in_a_run_with_a_row_for_each_sample_others_stand_in(folders, has_mixture, bucket):
    def arguments(exclude):
        own = {"mixture": Mixture({0: [1]})} if has_mixture else {}
        return lambda: {"streams": [Stream(local=folders[0], exclude=exclude)], **own}

    def documents(batch):
        return (batch["input_ids"][:, 0] // 10**4).tolist()

    options, banned = {"pad": {"input_ids": Pad()}, "bucket": bucket}, set(range(0, 240, 5))
    before, state = run(arguments(None), options, 6, rows_of=documents)
    after, state = run(arguments(banned), options, 24, state, rows_of=documents)
    assert len(after) == 192 and not banned & set(after)
    assert set(before + after) >= set(range(240)) - banned
    dataset = StreamingDataset(batch_size=8, **arguments(banned)())
    dataset.load_state_dict(state)
    told = [own for step in range(30) for own in dataset.samples_at(step, **options)]
    assert told == before + after
    assert not banned & set(run(arguments(banned), options, 30, state, rows_of=documents)[0])


def test_one_loader_has_what_each_stream_holds_out(folders):
    streams = [
        Stream(local=folders[0], subset=Split("train", 20)),
        Stream(local=folders[2], subset=range(9)),
        Stream(local=folders[1], subset=Split("train", 0.1), transforms={"content": as_ids}),
    ]
    mixture, place = Mixture({0: 1}), {"world_size": 2, "ranks_per_node": 2}
    dataset = StreamingDataset(streams=streams, mixture=mixture, batch_size=8, rank=0, **place)
    held = {0: [], 1: [], 2: []}
    for rank in range(2):
        for batch in dataset.held_out(rank=rank, batch_size=2).batches(pack=Pack(32)):
            for number, tokens in held.items():
                tokens += batch["input_ids"][batch["stream_id"] == number].tolist()
    assert [len(documents_in(tokens)) for tokens in held.values()] == [20, 0, 24]
    assert all(token // STREAM == 1 for token in held[2]) and len(set(held[2])) == len(held[2])
    rows, _ = run(lambda: {"streams": streams, "mixture": mixture}, {"pack": Pack(32)}, 60)
    assert sorted({*of_stream(0, rows)}) == sorted({*all_tokens(0, LENGTHS)} - {*held[0]})
    with pytest.raises(ValueError, match="nothing is held out"):
        StreamingDataset(local=folders[0]).held_out()


def test_a_data_sets_own_split_is_held_out(tmp_path):
    folder = write_numbers(tmp_path / "numbers")
    dataset = StreamingDataset(local=folder, subset=Split("train", 10), batch_size=4, shuffle=True)
    assert sorted(sample["id"] for own in [dataset, dataset.held_out()] for sample in own) == [
        *range(100)
    ]
