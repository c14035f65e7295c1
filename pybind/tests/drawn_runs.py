"""Seeded runs through the whole pipeline, stopped and resumed on other layouts.

usage: drawn_runs.py SECONDS [FIRST_SEED]

Each is compared with the unbroken run, and with a model that knows only what was written and the
plain order. A token tells its sample and its place there.
"""

import json
import logging
import random
import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from pathlib import Path

import numpy as np

from mds_streaming import MDSWriter, Mixture, Pack, Pad, Stream, StreamingDataset
from servers.web import Server

LANES, ROW, NOISE, WINDOW, BEST_FITS_WINDOW = 12, 32, 10**6, 5, 53
#: The samples of each stream. The first pair fills whole global batches.
SIZES = [(144, 72), (151, 67)]
#: Nodes, and ranks on each.
CLUSTERS = [(1, 1), (1, 2), (2, 1), (2, 2), (1, 3), (2, 3)]
STORAGES = ["local", "compressed", "tight cache", "web", "in place", "joined"]


def tokens_of(sample):
    return [
        1000 * sample + place for place in range(1, 76 if sample % 29 == 0 else sample * 7 % 19 + 2)
    ]


def quality_of(sample):
    return sample * 13 % 10 / 10


def is_bad(sample):
    return sample % 17 == 3


def refuse_some(ids):
    if is_bad(ids[0] // 1000):
        raise ValueError("a bad sample")
    return ids


def windows(ids):
    for at in range(0, len(ids) - 2, 6):
        yield ids[at : at + 6]


def add_noise(ids, rng):
    return ids + NOISE * int(rng.integers(1000))


def write_data(root):
    """Each stream, in each form."""
    for sizes in SIZES:
        for first, size in [(0, sizes[0]), sizes]:
            folder = root / f"{first}-{size}"
            samples = [
                {"id": it, "input_ids": tokens_of(it), "quality": quality_of(it)}
                for it in range(first, first + size)
            ]
            columns = {"id": "int", "input_ids": "ndarray:int64", "quality": "float32"}
            forms = {"plain": columns, "zstd": columns, "tokens": ["id", "input_ids"]}
            for form, names in (forms | {"qualities": ["id", "quality"]}).items():
                own = {name: columns[name] for name in names}
                options = {"size_limit": 2000, "compression": "zstd" if form == "zstd" else None}
                with MDSWriter(out=str(folder / form), columns=own, **options) as writer:
                    for it in samples:
                        writer.write(it | {"input_ids": np.array(it["input_ids"])})
            (folder / "lines").mkdir()
            for at in range(0, size, 25):
                lines = [json.dumps(it) + "\n" for it in samples[at : at + 25]]
                (folder / "lines" / f"{at:03}.jsonl").write_text("".join(lines))


@dataclass(frozen=True)
class Layout:
    nodes: int
    ranks_per_node: int
    global_batch: int = LANES
    length: int = ROW
    threads: int = 1
    workers: int = 0

    @property
    def ranks(self):
        return self.nodes * self.ranks_per_node

    def place_of(self, rank):
        return rank % self.ranks_per_node * self.nodes + rank // self.ranks_per_node


@dataclass
class Step:
    #: Each row's tokens and its samples' ids, by its place in the global batch.
    rows: list
    ids: list
    ids_by_rank: list


class Run:
    """What is drawn once for a run."""

    def __init__(self, dice, root, url, cache):
        self.root, self.url, self.cache = root, url, cache
        self.sizes, self.storage = dice.choice(SIZES), dice.choice(STORAGES)
        self.order = dice.choice(["streams", "weighted", "listed", "mixture", "steered"])
        self.shuffle = self.order != "listed" and dice.random() < 0.7
        self.algorithm = dice.choice(["py1e", "py1br", "py1s", "naive"])
        self.listed = [dice.randrange(sum(self.sizes)) for _ in range(sum(self.sizes))]
        self.method = dice.choice([None, None, "concat", "best_fit"])
        self.bucket = dice.choice([None, WINDOW])
        self.filters, self.multiplies, self.skips, self.is_noisy = (
            dice.random() < 0.3 for _ in "1234"
        )
        self.is_mixture = self.order in ["mixture", "steered"]
        self.is_one_to_one = not (self.method or self.filters or self.multiplies)
        by_stream = self.is_mixture or (self.is_one_to_one and self.order != "listed")
        self.batching = "per_stream" if by_stream and dice.random() < 0.3 else "random"
        self.has_even_epochs = self.is_one_to_one and (
            not self.bucket or self.is_mixture or self.batching != "random"
        )
        self.seed = dice.randrange(1000)
        self.is_counted = not self.is_one_to_one and dice.random() < 0.5

    def __repr__(self):
        return repr({name: own for name, own in vars(self).items() if name != "listed"})

    def stream(self, first, size, node):
        name, folder = f"{first}-{size}", self.root / f"{first}-{size}"
        weight = {"choose": 100 if first else 110} if self.order == "weighted" else {}
        local = self.cache / f"{node}-{name}"
        return Stream(
            **weight,
            name=name,
            **{
                "local": {"local": folder / "plain"},
                "compressed": {"remote": str(folder / "zstd"), "local": local},
                "tight cache": {"remote": str(folder / "plain"), "local": local},
                "web": {"remote": f"{self.url}/{name}/plain", "local": local},
                "in place": {"remote": str(folder / "lines"), "local": local, "format": "json"},
                "joined": {
                    "local": folder / "tokens",
                    "join": [Stream(local=folder / "qualities")],
                    "on": "id",
                },
            }[self.storage],
        )

    def open(self, layout, rank=0, **more):
        parts = [(0, self.sizes[0]), self.sizes]
        options = {
            "streams": [self.stream(*part, rank // layout.ranks_per_node) for part in parts],
            "batch_size": layout.global_batch // layout.ranks,
            "shuffle": self.shuffle,
            "shuffle_algo": self.algorithm,
            "shuffle_seed": self.seed,
            "shuffle_block_size": 60,
            "num_canonical_nodes": 2,
            "batching_method": self.batching,
            "cache_limit": 20_000 if self.storage == "tight cache" else None,
            "mixture": Mixture({0: [3, 1], 200: [1, 1]}, ramp=True) if self.is_mixture else None,
            "order": self.listed if self.order == "listed" else None,
        }
        place = {"rank": rank, "world_size": layout.ranks, "ranks_per_node": layout.ranks_per_node}
        return StreamingDataset(with_ids=True, **options | place | more)

    def begin(self, dataset):
        if self.order == "steered":
            dataset.set_weights([1, 4], at_sample=100)
            dataset.set_weights([5, 1], at_sample=330)
        return dataset

    def options(self, layout):
        chain = (
            [refuse_some] * self.skips + [windows] * self.multiplies + [add_noise] * self.is_noisy
        )
        return {
            "columns": ["input_ids"],
            "transforms": {"input_ids": chain} if chain else None,
            "on_error": "skip" if self.skips else "raise",
            "where": "quality > 0.25" if self.filters else None,
            "pack": self.method and Pack(layout.length, method=self.method),
            "pad": None if self.method else {"input_ids": Pad()},
            "bucket": self.bucket,
            "count": self.is_counted,
            "threads": layout.threads,
            "workers": layout.workers if chain else 0,
        }

    def read(self, layout, until, state=None, skipped=0, first_row=0):
        """The steps up to `until`, each rank's state after them, and the first rank's data set."""
        of_ranks, states = [], []
        for rank in reversed(range(layout.ranks)):
            dataset = self.open(layout, rank)
            dataset.load_state_dict(state) if state else self.begin(dataset)
            if skipped:
                dataset.skip_steps(skipped)
            batches = dataset.batches(**self.options(layout), steps=until)
            of_ranks.insert(0, list(batches))
            states.insert(0, json.loads(json.dumps(batches.state_dict())))
        # `zip` sees to it that all ranks have equally many batches.
        steps = [
            self.step_of(layout, batches, first_row) for batches in zip(*of_ranks, strict=True)
        ]
        assert {it["step"] for it in states} == {until}
        return steps, states, dataset

    def step_of(self, layout, batches, first_row):
        assert len({len(batch["input_ids"]) for batch in batches}) == 1
        by_place, ids_by_rank = {}, []
        for rank, batch in enumerate(batches):
            place = (layout.place_of(rank) - first_row) % layout.ranks
            for at, row in enumerate(batch["input_ids"]):
                is_real = batch["sequence_id"][at] >= 0 if self.method else row > 0
                ids = batch["sample_id"][at : at + 1].ravel()
                ids = ids[is_real & (batch["position_ids"][at] == 0)] if self.method else ids
                assert set(row[is_real] % NOISE // 1000) == set(ids)
                if "is_padding" in batch and batch["is_padding"][at]:
                    is_real[:] = False
                by_place[at * layout.ranks + place] = (
                    row[is_real].tolist(),
                    ids.tolist(),
                )
                ids_by_rank += ids.tolist()
        return Step(
            *zip(*(by_place[place] for place in sorted(by_place)), strict=True), ids_by_rank
        )

    def rows_of(self, sample):
        """What a sample must give, without noise."""
        if (self.filters and quality_of(sample) <= 0.25) or (self.skips and is_bad(sample)):
            return [[]] if self.method and not (self.filters and quality_of(sample) <= 0.25) else []
        return list(windows(tokens_of(sample))) if self.multiplies else [tokens_of(sample)]

    def plain_order(self, epoch):
        """An epoch's canonical order, as a single rank iterates it."""
        dataset = self.begin(self.open(Layout(1, 1), batching_method="random"))
        dataset.set_epoch(epoch)
        return [sample["id"] for sample in dataset]


def check_stand_ins(run, rows):
    assert all([[it % NOISE for it in row]] == run.rows_of(row[0] % NOISE // 1000) for row in rows)


def tokens_in_epoch(run, epoch):
    rows = (row for sample in run.plain_order(epoch) for row in run.rows_of(sample))
    return Counter(chain.from_iterable(rows))


def check_counted(run, rows):
    """Each epoch has each of its tokens exactly once, before the next begins."""
    epochs, left = count(), Counter()
    for row in rows:
        assert len(row)
        for token in (own % NOISE for own in row):
            left = left or tokens_in_epoch(run, next(epochs))
            assert left[token] > 0
            left[token] -= 1
            if not left[token]:
                del left[token]


def check_lanes(run, rows, is_whole):
    """No token is lost or doubled within a lane's share of an epoch."""
    if run.is_counted and not run.is_mixture:
        return check_counted(run, rows)
    if run.is_one_to_one and run.skips:
        return check_stand_ins(run, rows)
    made = defaultdict(list)
    for number, row in enumerate(rows):
        streams = {token % NOISE // 1000 >= run.sizes[0] for token in row}
        assert not run.is_mixture or len(streams) == 1
        made[number % LANES, run.is_mixture and streams.pop()] += [it % NOISE for it in row]
    # A mixture's lanes have draws of each stream, which no plain order shows. Such a stream's
    # tokens must at least come equally often, but for how far uncounted lanes have drifted. That
    # is far here: one canonical node's part can have twice the other's tokens.
    if run.is_mixture:
        for is_second, samples in enumerate(
            [range(run.sizes[0]), range(run.sizes[0], sum(run.sizes))]
        ):
            times = Counter(
                chain.from_iterable(own for key, own in made.items() if key[1] == is_second)
            )
            wanted = [token for it in samples for row in run.rows_of(it) for token in row]
            assert times.keys() <= set(wanted)
            each = [times[token] for token in wanted]
            drift = 3 + max(each) * 3 // 4
            # A bucket's window may hold rows of several epochs.
            allowed = 1 if run.is_counted and not run.bucket else drift
            assert max(each) - min(each) <= allowed, (min(each), max(each))
        return
    epochs = []
    for (lane, _), tokens in made.items():
        due = []
        for epoch in count():
            if epoch == len(epochs):
                epochs.append(run.plain_order(epoch))
            share = epochs[epoch][
                (lane + (epoch if run.is_one_to_one or not run.shuffle else 0)) % LANES :: LANES
            ]
            due += [row for sample in share for row in run.rows_of(sample)]
            if sum(map(len, due[: -BEST_FITS_WINDOW - 1])) > len(tokens) + WINDOW * 75:
                break
        wanted = list(chain.from_iterable(due))
        if is_whole:
            assert tokens == wanted[: len(tokens)], lane
            continue
        # Only what lies within a window may come out of turn.
        ends = np.cumsum([len(row) for row in due])
        slack = WINDOW * 75 * bool(run.bucket)
        ahead = BEST_FITS_WINDOW * (run.method == "best_fit")
        last = ends[min(len(due) - 1, np.searchsorted(ends, len(tokens) + slack) + ahead)]
        first = np.searchsorted(ends, len(tokens) - slack) - ahead - 1
        assert Counter(wanted[: ends[first] if first >= 0 else 0]) <= Counter(tokens), lane
        assert Counter(tokens) <= Counter(wanted[:last]), lane


def check_epochs(run, layout, steps):
    """Where each sample gives one row, each epoch has the plain order's samples, or stand-ins."""
    if run.batching == "per_stream":
        assert all(len({it[0] >= run.sizes[0] for it in step.ids}) == 1 for step in steps)
        return
    for epoch in count():
        order = run.plain_order(epoch)
        length = -(-len(order) // LANES)
        if len(steps) < length:
            return
        own, steps = steps[:length], steps[length:]
        held = Counter(ids[0] for step in own for ids in step.ids)
        good = Counter(it for it in order if run.rows_of(it))
        assert good <= held and held.total() < len(order) + 2 * layout.ranks + 2
        assert all(run.rows_of(it) for it in held)


def draw_layout(dice, **more):
    workers = 2 if dice.random() < 0.04 else 0
    cluster = dice.choice(CLUSTERS[:2] if workers else CLUSTERS)
    return Layout(*cluster, threads=dice.choice([1, 2, 5]), workers=workers, **more)


def check_run(seed, root, url):
    dice = random.Random(seed)
    # Fetches that were under way may still write to the cache.
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch as cache, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run = Run(dice, root, url, Path(cache))
        try:
            is_by_epochs = run.is_counted and not run.is_mixture and dice.random() < 0.5
            (check_whole_epochs if is_by_epochs else check_stops)(run, dice)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {run}") from error
    return run


def check_whole_epochs(run, dice):
    """Without `steps`, all ranks end each epoch together, whatever layouts it is read on."""
    held, state = [], None
    for epoch in range(2):
        tokens, first_row, has_ended = Counter(), 0, False
        while not has_ended:
            length = ROW if run.bucket else dice.choice([ROW, ROW, 20, 50])
            layout = draw_layout(dice, global_batch=dice.choice([6, 12, 24]), length=length)
            layout = layout if state else replace(layout, global_batch=LANES)
            wanted, of_ranks, states, lengths = dice.choice([0, 1, 3, 4, 999]), [], [], set()
            for rank in range(layout.ranks):
                dataset = run.open(layout, rank)
                if state:
                    dataset.load_state_dict(state)
                dataset.set_epoch(epoch)
                batches = dataset.batches(**run.options(layout))
                of_ranks.append(list(islice(batches, wanted)))
                states.append(json.loads(json.dumps(batches.state_dict())))
                lengths.add(len(batches))
            steps = [run.step_of(layout, own, first_row) for own in zip(*of_ranks, strict=True)]
            has_ended = len(steps) < wanted
            assert len(lengths) == 1 and (first_row or not has_ended or lengths == {len(steps)})
            tokens.update(token % NOISE for step in steps for row in step.rows for token in row)
            first_row += sum(len(step.rows) for step in steps)
            held += steps
            state = states if dice.random() < 0.5 else dice.choice(states)
        assert tokens == tokens_in_epoch(run, epoch)
    resumed = run.open(layout)
    resumed.load_state_dict(state)
    for step in [*dice.sample(range(len(held)), 2), len(held) - 1]:
        assert resumed.samples_at(step, **run.options(layout)) == held[step].ids_by_rank, step


def check_stops(run, dice):
    first = draw_layout(dice)
    unbroken, _, _ = run.read(first, 60)
    rows = [row for step in unbroken for row in step.rows]
    if run.has_even_epochs:
        check_epochs(run, first, unbroken)
    else:
        check_lanes(run, rows, not run.bucket and run.method != "best_fit")

    # Repeats fill an epoch's last batch, and they follow the ranks, as `per_stream` does.
    is_even = run.is_mixture or (run.sizes == SIZES[0] and run.order != "weighted")
    is_tied = run.has_even_epochs and not is_even
    may_resize = run.batching == "random"
    held, taken, state, done, is_comparable = [], [], None, 0, True
    layout, first_row = first, 0
    for _ in range(dice.randint(2, 4)):
        skipped = dice.choice([0, 0, 0, 1, 4])
        until = len(held) + dice.randint(0, 9)
        steps, states, dataset = run.read(layout, until, state, skipped, first_row)
        first_row += (skipped + len(steps)) * layout.global_batch
        held += steps
        if run.has_even_epochs and is_comparable:
            wanted = unbroken[done + skipped :][: len(steps)]
            assert [sorted(it.rows) for it in steps] == [sorted(it.rows) for it in wanted]
            done += skipped + len(steps)
        elif is_comparable:
            done += skipped * layout.global_batch
            own = [row for step in steps for row in step.rows]
            assert own[: max(0, len(rows) - done)] == rows[done : done + len(own)]
            done += len(own)
        taken = (
            None if skipped or taken is None else taken + [row for it in steps for row in it.rows]
        )

        # All ranks' states, or just one's, from which the others make their lanes again.
        state = states if dice.random() < 0.5 else dice.choice(states)
        later = draw_layout(dice, global_batch=layout.global_batch, length=layout.length)
        layout = (
            replace(later, nodes=first.nodes, ranks_per_node=first.ranks_per_node)
            if is_tied
            else later
        )
        if may_resize and dice.random() < 0.3:
            layout = replace(layout, global_batch=dice.choice([6, 12, 24]))
            is_comparable &= not run.has_even_epochs
        if run.method and not run.bucket and dice.random() < 0.2:
            layout, is_comparable = replace(layout, length=dice.choice([20, 50])), False
        if layout.global_batch % layout.ranks:
            layout = replace(layout, global_batch=LANES)
    if taken and not run.has_even_epochs:
        check_lanes(run, taken, not run.bucket and run.method != "best_fit")

    # Both the run itself and its state tell what any step held.
    resumed = run.open(layout)
    resumed.load_state_dict(state)
    for step in dice.sample(range(len(held)), min(3, len(held))):
        assert dataset.samples_at(step) == held[step].ids_by_rank, step
        assert resumed.samples_at(step, **run.options(layout)) == held[step].ids_by_rank, step


def main(seconds, first_seed=10**6):
    logging.disable(logging.WARNING)
    root, deadline = Path(tempfile.mkdtemp()), time.monotonic() + float(seconds)
    write_data(root)
    seed = int(first_seed)
    with Server(root) as server:
        while time.monotonic() < deadline:
            check_run(seed, root, server.url)
            seed += 1
    shutil.rmtree(root)
    print(f"{seed - int(first_seed)} runs agree, from the seed {first_seed} on")


if __name__ == "__main__":
    main(*sys.argv[1:])
