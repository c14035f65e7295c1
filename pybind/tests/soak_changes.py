"""Ranks read with a tight cache while their data is rewritten or grows, or their cache is reused.

The data has no hashes, every writing of it has the same index, and the server's ETags are S3's.
Each batch must be of the data that its rank opened, and each epoch must have its samples once.
Only a rewrite or a reuse may end in an error.
"""

import os
import shutil
import time
from collections import Counter

from mds_streaming import MDSWriter, StreamingDataLoader, StreamingDataset
from mds_streaming.writer.merge import merge_index
from servers.web import Server
from soak_ranks import FORK, Rank, steps

RANKS, BATCH, PART, MOST_PARTS, CACHE_LIMIT = 2, 10, 400, 4, 30_000


def open_loader(rank, workers, **places):
    order = {"batch_size": BATCH, "shuffle": True, "shuffle_block_size": 200}
    world = {"rank": rank, "world_size": RANKS, "ranks_per_node": RANKS}
    dataset = StreamingDataset(**places, **order, **world)
    return StreamingDataLoader(dataset, BATCH, num_workers=workers, collate_fn=list)


def steps_or_refusal(rank, workers, state, places):
    try:
        loader = open_loader(rank, workers, **places)
        if state:
            loader.load_state_dict(state)
        yield "opened"
        yield from steps(loader)
    except (ValueError, FileNotFoundError) as error:
        while True:
            yield str(error)


class Data:
    """A merged data set, each of whose samples says which writing it is of."""

    def __init__(self, folder, scratch):
        self.folder, self.staged, self.parts, self.writing = folder, scratch / "staged", 1, 0
        self.publish(self.stage())

    def stage(self):
        shutil.rmtree(self.staged, ignore_errors=True)
        for part in range(self.parts):
            columns = {"id": "int", "writing": "int"}
            with MDSWriter(
                hashes=[], out=self.staged / str(part), columns=columns, size_limit=1000
            ) as writer:
                for number in range(part * PART, (part + 1) * PART):
                    writer.write({"id": number, "writing": self.writing})
        merge_index(self.staged)
        return sorted(str(path.relative_to(self.staged)) for path in self.staged.glob("*/shard*"))

    def publish(self, shards, index_goes="last"):
        if index_goes == "away first":
            (self.folder / "index.json").unlink()
        names = ["index.json", *shards] if index_goes == "first" else [*shards, "index.json"]
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.utime(self.staged / name)
            os.rename(self.staged / name, self.folder / name)

    def rewrite(self, dice):
        self.writing += 1
        self.publish(self.stage(), dice.choice(["first", "last", "away first"]))

    def grow(self):
        self.parts += 1
        self.publish([name for name in self.stage() if name.startswith(f"{self.parts - 1}/")])

    def age(self):
        """Rounds take less than the server's second, and real jobs don't."""
        for path in self.folder.rglob("*.*"):
            if path.stat().st_mtime > time.time() - 5:
                os.utime(path, (time.time() - 10,) * 2)


class Epochs:
    """Checks that each epoch has the samples that there were when it began, once each."""

    def __init__(self):
        self.state, self.seen, self.size, self.finished = None, [], None, 0

    def count(self, numbers, state, samples_at_opening):
        if self.state and state["epoch"] != self.state["epoch"]:
            assert sorted(self.seen) == list(range(self.size))
            self.seen, self.size, self.finished = [], None, self.finished + 1
        self.state, self.size = state, self.size or samples_at_opening
        self.seen += numbers


class Soak:
    def __init__(self, dice, scratch, url):
        self.dice, self.scratch, self.url, self.cache = dice, scratch, url, scratch / "reused"
        self.places = {"remote": f"{url}/ours", "local": self.cache, "cache_limit": CACHE_LIMIT}
        self.ranks = [Rank(number, steps_or_refusal) for number in range(RANKS)]
        self.tally = Counter()
        self.start_over()

    def start_over(self):
        self.clear_cache()
        shutil.rmtree(self.scratch / "served", ignore_errors=True)
        self.data, self.epochs = Data(self.scratch / "served/ours", self.scratch), Epochs()

    def stop_ranks(self):
        for rank in self.ranks:
            rank.orders.send(["close"])
            rank.answer()

    def ask_all(self):
        for rank in self.ranks:
            rank.orders.send(["step"])
        answers = [rank.answer() for rank in self.ranks]
        return answers, [answer for answer in answers if isinstance(answer, str)]

    def open(self, workers):
        """Gives the ranks' refusals of the cache."""
        self.stop_ranks()
        self.data.age()
        self.opened = (self.data.writing, self.data.parts * PART)
        for rank in self.ranks:
            rank.orders.send(("resume", workers, self.epochs.state, self.places))
        refusals = [answer for answer in self.ask_all()[0] if answer != "opened"]
        assert all("Reused local directory" in refusal for refusal in refusals), refusals
        return refusals

    def train(self, steps):
        """Gives the errors that ended it early."""
        writing, samples = self.opened
        for _ in range(steps):
            answers, errors = self.ask_all()
            batches = [answer[0] for answer in answers if not isinstance(answer, str)]
            assert {sample["writing"] for batch in batches for sample in batch} <= {writing}
            if errors:
                return errors
            numbers = [sample["id"] for batch in batches for sample in batch]
            finished = self.epochs.finished
            self.epochs.count(numbers, answers[0][1], samples)
            self.tally.update(samples=len(numbers), epochs=self.epochs.finished - finished)
        return []

    def reuse_cache(self):
        """Another job clears the folder, and fills it with data of the same shape."""
        shutil.rmtree(self.scratch / "served/theirs", ignore_errors=True)
        theirs = Data(self.scratch / "served/theirs", self.scratch)
        theirs.parts, theirs.writing = self.data.parts, -1
        theirs.publish(theirs.stage())
        shutil.rmtree(self.cache, ignore_errors=True)
        if self.dice.random() < 0.5:
            shutil.copytree(
                theirs.folder, self.cache, dirs_exist_ok=True, copy_function=replace_with_copy
            )
            return
        job = FORK.Process(target=read_or_refuse, args=(f"{self.url}/theirs", self.cache))
        job.start()
        job.join()
        assert job.exitcode == 0

    def clear_cache(self):
        self.stop_ranks()
        # Closing doesn't wait for a fetch under way, which could bring an old shard back.
        for rank in self.ranks:
            rank.orders.send(["settle"])
            rank.answer()
        shutil.rmtree(self.cache, ignore_errors=True)
        self.may_hold_old_shards = False

    def round(self, number):
        refusals = self.open(number % 3)
        errors = [] if refusals else self.train(self.dice.randint(1, 15))
        # The opening compares one shard, so an old one may be refused only when it is read.
        if refusals or errors:
            assert self.may_hold_old_shards, (number, self.tally, refusals, errors)
            assert all("Reused local directory" in error for error in errors), errors
            self.tally.update(["refused later" if errors else "refused at the opening"])
            self.clear_cache()
            assert not self.open(number % 3)
            assert not self.train(self.dice.randint(1, 15))
        event = self.dice.choice(["rewritten", "reused", "grown", "grown"])
        if event == "grown" and self.data.parts == MOST_PARTS:
            event = "rewritten"
        if event == "grown":
            self.data.grow()
        elif event == "rewritten":
            self.data.rewrite(self.dice)
            self.may_hold_old_shards = True
        else:
            self.reuse_cache()
        errors = self.train(self.dice.randint(1, 25))
        assert not errors or event != "grown" or self.may_hold_old_shards, errors
        self.tally.update([event, *["stopped by an error"] * bool(errors)])
        if event == "reused":
            # It may hold both jobs' shards by now, of which only one is compared at the opening.
            self.clear_cache()
        if self.data.parts == MOST_PARTS and self.epochs.finished > 2:
            self.start_over()


def replace_with_copy(source, target):
    """As rsync does. A slow fetch may have put a shard there since the clearing, and a rank may
    have mapped it. To write into that file would change the rank's memory."""
    os.replace(shutil.copy2(source, f"{target}.partial"), target)


def read_or_refuse(remote, local):
    """The other job, which is owed its own data or an error just as well."""
    try:
        dataset = StreamingDataset(remote=remote, local=local, batch_size=BATCH)
        assert {sample["writing"] for sample in dataset} == {-1}
    except ValueError as error:
        assert "Reused local directory" in str(error)


def soak(rounds, dice, scratch):
    server = Server(scratch / "served")
    server.hashes_content = True
    FORK.Process(target=server.serve_forever, daemon=True).start()
    running = Soak(dice, scratch, server.url)
    try:
        for number in range(rounds):
            running.round(number)
    finally:
        for rank in running.ranks:
            rank.kill()
    return dict(running.tally)
