"""Runs that a release has stopped, and that every later commit must go on with.

They use only what the docs show. Paths count from a release's folder.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np

from mds_streaming import Mixture, Pack, Pad, Split, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.transforms import Chat, Tokenize

ORDER = {"shuffle": True, "shuffle_block_size": 40, "batch_size": 2}
TEMPLATE = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} end {% endfor %}"


def plain(value):
    """A batch as JSON has it."""
    if isinstance(value, dict):
        return {name: plain(own) for name, own in value.items() if name in ["id", "input_ids"]}
    return value.tolist() if hasattr(value, "tolist") else value


def one_stream(**more):
    return lambda: {"local": "first", **more}


def two_streams(**more):
    return lambda: {"streams": [Stream(local=it, name=it) for it in ["first", "second"]], **more}


def refuse_some(ids):
    if ids[0] // 100 % 7 == 3:
        raise ValueError("a bad sample")
    return ids


def add_noise(number, rng):
    return number * 1000 + int(rng.integers(1000))


class Filtering(StreamingDataset):
    def __iter__(self):
        return (sample["id"] for sample in super().__iter__() if sample["id"] % 3)


class Holding(StreamingDataset):
    """Packs in Python, as the second release's docs show."""

    tokens = ()

    def __iter__(self):
        samples = super().__iter__()
        while True:
            while len(self.tokens) >= 16:
                row, self.tokens = self.tokens[:16], self.tokens[16:]
                yield np.array(row)
            if (sample := next(samples, None)) is None:
                return
            self.tokens = [*self.tokens, *sample["input_ids"].tolist()]

    def held_state(self):
        return list(self.tokens)

    def load_held_state(self, state):
        self.tokens = state


def loader(batch_size=2, **options):
    return lambda dataset: StreamingDataLoader(dataset, batch_size, **options)


def torchdata(batch_size=2, source=lambda dataset: dataset, **options):
    def make(dataset):
        from torchdata.stateful_dataloader import StatefulDataLoader

        return StatefulDataLoader(source(dataset), batch_size, **options)

    return make


@dataclass(frozen=True)
class Run:
    dataset: Callable[[], dict] = field(default_factory=one_stream)
    #: Makes the arguments of `batches`, unless there is a loader.
    options: Callable[[], dict] = dict
    loader: Callable | None = None
    kind: type = StreamingDataset
    ranks: int = 1
    #: The batches before the state, and after it. Most cross an epoch's end.
    before: int = 90
    after: int = 20
    #: What the first run does to its data set before it reads.
    steer: Callable = lambda dataset: None
    #: Steps that it skips just before the state is taken.
    skipped: int = 0

    def open(self, rank=0, ranks=None):
        ranks = ranks or self.ranks
        place = {"rank": rank, "world_size": ranks, "ranks_per_node": ranks}
        size = {"batch_size": ORDER["batch_size"] * self.ranks // ranks}
        return self.kind(**ORDER | size | self.dataset() | place)

    def read(self, dataset, state=None):
        """Each batch through all epochs, with what gives the state after it."""
        source = self.loader and self.loader(dataset)
        if state:
            (dataset if source is None else source).load_state_dict(state)
        for _ in count():
            batches = dataset.batches(**self.options()) if source is None else source
            for batch in batches:
                yield plain(batch), batches

    def stop(self, rank):
        """A rank's state, and the batches that follow it if the run goes on."""
        dataset = self.open(rank)
        self.steer(dataset)
        batches = self.read(dataset)
        *_, (_, source) = islice(batches, self.before)
        state = source.state_dict()
        if self.skipped:
            dataset.load_state_dict(state)
            dataset.skip_steps(self.skipped)
            state, batches = dataset.state_dict(0, False), self.read(dataset)
        return {"state": state, "batches": self.following(batches)}

    def resume(self, state, rank=0, ranks=None):
        return self.following(self.read(self.open(rank, ranks), state))

    def following(self, batches):
        return [batch for batch, _ in islice(batches, self.after)]


def given(**options):
    return lambda: options


def steer(dataset):
    dataset.set_weights([1, 5], at_sample=60)
    dataset.set_weights([5, 1], at_sample=190)


IDS = {"columns": ["id"]}
PACKED = {"pack": Pack(16), "steps": 1000}
BEST_FIT = {"pack": Pack(16, method="best_fit"), "steps": 1000}
BUCKETED = {"pad": {"input_ids": Pad()}, "bucket": 6}
SKIPPING = {"transforms": {"input_ids": refuse_some}, "on_error": "skip"}
MIXED = {"mixture": Mixture({0: [3, 1], 400: [1, 1]}, ramp=True)}
SPLIT = {"subset": Split("train", 0.3, seed=5)}
WORKERS = {"num_workers": 2}

RUNS = {
    "plain": Run(one_stream(**IDS), ranks=2, before=40),
    "steps": Run(one_stream(**IDS), given(steps=1000), ranks=2, before=140),
    "listed order": Run(one_stream(**IDS, shuffle=False, order=[*range(200, 0, -1)])),
    "padded evaluation": Run(one_stream(**IDS, evaluation="pad"), ranks=2, before=40),
    "random function": Run(one_stream(**IDS), given(transforms={"id": add_noise})),
    "concat": Run(options=given(**PACKED), ranks=2, before=30),
    "concat in one epoch": Run(options=given(pack=Pack(16)), before=65),
    "concat without shuffle": Run(one_stream(shuffle=False), given(**PACKED), ranks=2, before=70),
    "best_fit": Run(options=given(**BEST_FIT), ranks=2, before=30),
    "buckets": Run(options=given(**BUCKETED), ranks=2, before=40),
    "buckets with steps": Run(options=given(**BUCKETED, steps=1000), ranks=2, before=20),
    "packed text": Run(
        one_stream(columns=["text"]),
        options=lambda: {"transforms": {"text": Tokenize("tokenizer.json", "", "end")}, **PACKED},
        ranks=2,
        before=12,
    ),
    "packed chats": Run(
        one_stream(columns=["messages"]),
        options=lambda: {
            "transforms": {"messages": Chat("tokenizer.json", TEMPLATE, train_on="all")},
            **BEST_FIT,
        },
        ranks=2,
        before=12,
    ),
    "mixture": Run(two_streams(**IDS, **MIXED), ranks=2, before=70),
    "steered mixture": Run(two_streams(**IDS, **MIXED), given(steps=1000), steer=steer),
    "packed mixture": Run(two_streams(**MIXED), given(**PACKED), ranks=2, before=45),
    "packed and steered": Run(two_streams(**MIXED), given(**BEST_FIT), steer=steer),
    "split of one stream": Run(one_stream(**IDS, **SPLIT), before=60),
    "split of two streams": Run(
        two_streams(**IDS, subset=Split("train", 0.3, seed=5, across_streams=True))
    ),
    "bad samples": Run(options=given(**SKIPPING, pad={"input_ids": Pad()})),
    "packed bad samples": Run(options=given(**SKIPPING, **PACKED), ranks=2, before=25),
    "skipped steps": Run(one_stream(**IDS), ranks=2, before=10, skipped=30),
    "skipped steps of a mixture": Run(two_streams(**IDS, **MIXED), before=10, skipped=30),
    "skipped packed steps": Run(options=given(**PACKED), ranks=2, before=10, skipped=20),
    "filtering workers": Run(loader=loader(**WORKERS), kind=Filtering, ranks=2, before=25),
    "holding workers": Run(loader=loader(**WORKERS), kind=Holding, before=21),
    "workers of another batch size": Run(one_stream(**IDS), loader=loader(3, **WORKERS), before=55),
    "torchdata": Run(one_stream(**IDS), loader=torchdata(**WORKERS), ranks=2, before=41),
    "torchdata with a mixture": Run(two_streams(**IDS, **MIXED), loader=torchdata()),
    "torchdata with packing": Run(
        loader=torchdata(None, lambda dataset: dataset.batches(**PACKED)), ranks=2, before=30
    ),
}

#: The first release's kinds of checkpoint, which are of its data set `hashed`.
FIRST_KINDS = {
    "plain": {},
    "cursor": {},
    "weighted": {"epoch_size": 150},
    "per_stream": {"batching_method": "per_stream"},
    "evaluation": {"evaluation": True},
    "split": {"subset": Split("train", 0.3, seed=5)},
}
