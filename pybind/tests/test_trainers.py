"""Real trainers on two gloo ranks. The scripts in trainers/ have the checks."""

import inspect
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from documents import write_ids
from forks import run_code, run_ranks, run_script
from mds_streaming import Bucket, Pack, Stream, StreamingDataLoader, StreamingDataset
from mds_streaming.integrations.huggingface.trainer_loader import check_even
from support import (
    ALL,
    batch_ids,
    hub_tokenizer,
    ids,
    installed,
    result_of,
    start_light,
    write_numbers,
)

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"


def on_two_ranks(script, data, scratch, is_launched_by_itself=False, **options):
    if is_launched_by_itself:
        options["env"] = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    run = run_script if is_launched_by_itself else run_ranks
    run(HERE / "trainers" / script, data, scratch, **options)
    assert len(list(scratch.glob("passed-*"))) == 2


@pytest.mark.parametrize("trainer", ["torch", "huggingface", "lightning"])
@pytest.mark.slow
def test_each_sample_comes_once_and_a_resume_ends_with_the_same_weights(tmp_path, trainer):
    data = write_numbers(tmp_path / "data", 101)
    on_two_ranks(f"under_{trainer}.py", data, tmp_path, trainer == "lightning")


@pytest.mark.parametrize("trainer", ["huggingface", "lightning"])
def test_a_trainer_saves_and_restores_all_lanes_by_itself(tmp_path, trainer):
    on_two_ranks(f"packed_under_{trainer}.py", write_ids(tmp_path / "data"), tmp_path)


@pytest.mark.integration
def test_the_oldest_supported_transformers_trains_and_resumes(tmp_path):
    variables = {"PYTHONPATH": installed("transformers-4.53")}
    script, data = HERE / "trainers/under_old_transformers.py", write_ids(tmp_path / "data")
    subprocess.run([sys.executable, script, data, tmp_path], env=os.environ | variables, check=True)


@pytest.mark.slow
def test_counted_epochs_give_each_document_three_times_through_resumes_on_other_ranks(tmp_path):
    data = write_ids(tmp_path / "data", 61)
    for ranks in [2, 3]:
        run_ranks(HERE / "trainers/epochs_under_huggingface.py", data, tmp_path, ranks=ranks)
        assert len(list(tmp_path.glob("passed-*"))) == ranks


def test_a_packed_run_that_is_killed_and_resized_gives_the_same_global_batches(tmp_path):
    data = write_ids(tmp_path / "data")
    for ranks, fatal_step in [(2, 8), (3, 17), (1, 0)]:
        script = HERE / "trainers/packed_until_killed.py"
        run_ranks(script, data, tmp_path, fatal_step, ranks=ranks, fails=fatal_step > 0)
        assert len(list(tmp_path.glob("step-*"))) == (fatal_step or 25) - 1
    unbroken = StreamingDataset(local=data, batch_size=12, shuffle=True)
    for step, batch in enumerate(unbroken.batches(pack=Pack(32, method="best_fit"), steps=24), 1):
        assert json.loads((tmp_path / f"step-{step}").read_text()) == sorted(
            batch["input_ids"].tolist()
        )


@pytest.mark.parametrize(
    ("name", "model", "flags"),
    [
        ("gpt", "openai-community/gpt2", "--concat-tokens 32 --eos-text '<|endoftext|>'"),
        ("bert", "google-bert/bert-base-uncased", "--token-type uint16"),
    ],
)
def test_the_examples_learn(mds, name, model, flags):
    mds.put("corpus.txt", inspect.getsource(subprocess))
    mds(
        f"convert corpus.txt --format lines --out tokens --tokenizer {hub_tokenizer(model)} {flags}"
    )
    folders = [mds.folder / "tokens", mds.folder / "checkpoints"]
    printed = (run_ranks if name == "gpt" else run_script)(EXAMPLES / f"train_{name}.py", *folders)
    # A model that guesses has a loss above 10.
    assert float(re.search(r"(training|validation) loss (\S+)", printed)[2]) < 9


@pytest.mark.parametrize("method", ["random", "stratified", "per_stream", "device_per_stream"])
@pytest.mark.filterwarnings("ignore")
def test_a_loaders_len_is_exact_and_the_same_on_all_ranks(tmp_path, method):
    folders = [write_numbers(tmp_path / str(size), size) for size in [67, 38]]
    for ranks, canonical, drop_last in itertools.product([1, 3], [1, 7, 32], [False, True]):
        options = {"num_canonical_nodes": canonical, "batching_method": method, "batch_size": 4}
        options |= {"world_size": ranks, "ranks_per_node": ranks}
        counts = set()
        for rank in range(ranks):
            dataset = StreamingDataset(
                streams=[Stream(local=it) for it in folders], rank=rank, **options
            )
            loader = StreamingDataLoader(dataset, 4, drop_last=drop_last)
            counts |= {len(loader)}
            assert len(loader) == sum(1 for _ in loader)
        assert len(counts) == 1 or method == "device_per_stream"


def test_accelerate_alone_is_right_or_refused(numbers):
    script = """
        import json, sys
        from accelerate import Accelerator
        from torch.utils.data import DataLoader
        from mds_streaming import Pad, StreamingDataset
        from support import batch_ids

        def epoch(**options):
            dataset = StreamingDataset(local=sys.argv[1], batch_size=4, columns=["id"], **options)
            return batch_ids(Accelerator(cpu=True).prepare(DataLoader(dataset, 4)))
        try:
            epoch(num_canonical_nodes=64)
        except RuntimeError as error:
            print(json.dumps([epoch(), str(error)]))
    """
    read, message = json.loads(run_code(script, numbers).splitlines()[-1])
    assert read == ALL and "counts 25 batches in an epoch that has 32" in message


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "snapshot_every_n_steps": 3}])
def test_torchdata_resumes_from_every_step_with_any_batch_size(numbers, options):
    def make():
        dataset = StreamingDataset(local=numbers, batch_size=8, shuffle=True)
        return StatefulDataLoader(dataset, 13, **options)

    loader, first, states = make(), [], []
    states.append(loader.state_dict())
    for batch in loader:
        first.append(batch["id"].tolist())
        states.append(loader.state_dict())
    second = batch_ids(loader)
    for step, state in enumerate(states):
        loader = make()
        loader.load_state_dict(state)
        assert [it["id"].tolist() for it in loader] == first[step:] and batch_ids(loader) == second


@pytest.mark.parametrize("workers", [0, 1])
def test_torchdata_resumes_a_subclass_that_holds_samples_back_or_raises(numbers, workers):
    class Pairs(StreamingDataset):
        held = None

        def __iter__(self):
            for sample in super().__iter__():
                earlier, self.held = self.held, sample["id"]
                yield from [] if earlier is None else [(earlier, self.held)]

    class Saving(Pairs):
        def state_dict(self):
            return {"cursor": super().state_dict(), "held": self.held}

        def load_state_dict(self, obj):
            super().load_state_dict(obj["cursor"])
            self.held = obj["held"]

    def make(kind):
        return StatefulDataLoader(kind(local=numbers, batch_size=1), None, num_workers=workers)

    with pytest.raises(TypeError, match="holds back"):
        make(Pairs).state_dict()
    for stop in [0, 7]:
        loader, resumed = make(Saving), make(Saving)
        pairs = list(itertools.islice(loader, stop))
        again = make(Saving)
        again.load_state_dict(loader.state_dict())
        resumed.load_state_dict(again.state_dict())
        assert pairs + list(resumed) == [[it, it + 1] for it in range(99)]


def test_a_cursor_that_overrules_an_epoch_says_so(numbers, caplog):
    dataset = StreamingDataset(local=numbers, batch_size=4)
    assert ids(dataset) == ALL
    dataset.load_state_dict(dataset.state_dict())
    dataset.set_epoch(1)
    assert not ids(dataset) and "epoch 1 was asked for" in caplog.text


def test_a_resume_that_leaves_ranks_uneven_is_told_of(numbers):
    def make(rank, nodes):
        place = {"rank": rank, "world_size": nodes, "ranks_per_node": 1}
        return StreamingDataset(local=numbers, batch_size=12 // nodes, subset=range(98), **place)

    counts = []
    for rank in range(3):
        dataset = make(rank, 3)
        dataset.load_state_dict(make(0, 2).state_dict(12, True) | {"epoch": 0})
        with pytest.raises(ValueError, match="unequal numbers"):
            check_even(dataset, drop_last=False)
        with pytest.warns(UserWarning, match="no part in an epoch's last batch"):
            counts.append(len(list(dataset.batches())))
    assert counts == [8, 8, 7]


def test_a_cursor_applies_or_raises(numbers):
    def make(**options):
        return StreamingDataset(**{"local": numbers, "batch_size": 4, **options})

    dataset = make()
    with pytest.raises(TypeError, match="needs `num_samples`"):
        dataset.state_dict()
    assert ids(itertools.islice(dataset, 5)) == ALL[:5]
    cursor = dataset.state_dict()
    list(DataLoader(dataset, 4, num_workers=1))
    with pytest.raises(TypeError, match="needs `num_samples`"):
        dataset.state_dict()
    for options, cause in [({"batch_size": 2}, "batches of 4"), ({"shuffle": True}, "same order")]:
        with pytest.raises(ValueError, match=cause):
            make(**options).load_state_dict(cursor)
    dataset.load_state_dict(cursor)
    for refused in [dataset.batches, lambda: list(DataLoader(dataset, 4, num_workers=1))]:
        with pytest.raises(ValueError, match="can't go on from a cursor"):
            refused()
    assert ids(dataset) == ALL[5:]


def test_iteration_and_batches_need_no_torch(numbers):
    script = """
        dataset = StreamingDataset(local=sys.argv[1], batch_size=8)
        print(json.dumps([ids(dataset), batch_ids(dataset.batches())]))
    """
    assert result_of(start_light(script, numbers)) == [ALL, ALL]


@pytest.mark.parametrize("collator", ["data_collator", "collate_fn"])
def test_a_trainer_runs_a_subclass_in_workers_and_gives_buckets_to_a_collator(
    numbers, tmp_path, collator
):
    from transformers import TrainingArguments

    from mds_streaming.huggingface import StreamingTrainer

    class Documents(StreamingDataset):
        def __getitem__(self, at):
            return {"input": [at] * (1 + at % 5), "label": os.getpid()}

    def collate(samples):
        return {"ids": [int(it["input"][0]) for it in samples], "pid": samples[0]["label"]}

    args = TrainingArguments(
        tmp_path, per_device_train_batch_size=4, max_steps=25, report_to=[], use_cpu=True
    )
    options = {"workers": 1, "bucket": Bucket(5, by="input"), "timeout": 60, collator: collate}
    dataset = Documents(local=numbers)
    trainer = StreamingTrainer(torch.nn.Linear(1, 1), args, train_dataset=dataset, **options)
    for batches in map(
        list, [trainer.get_train_dataloader(), trainer.get_test_dataloader(dataset)]
    ):
        assert sorted(at for batch in batches for at in batch["ids"]) == ALL
        assert os.getpid() not in {batch["pid"] for batch in batches}


def test_the_loader_settings_of_transformers_5_are_kept_and_ulysses_is_refused(numbers, tmp_path):
    from transformers import TrainingArguments

    from mds_streaming.huggingface import StreamingTrainer

    args = TrainingArguments(tmp_path, dataloader_num_workers=2, report_to=[], use_cpu=True)
    args.dataloader_multiprocessing_context = "spawn"
    args.dataloader_in_order = False
    trainer = StreamingTrainer(
        torch.nn.Linear(1, 1), args, train_dataset=StreamingDataset(local=numbers)
    )
    loader = trainer.get_train_dataloader().dataset.loader
    assert (loader.multiprocessing_context.get_start_method(), loader.in_order) == ("spawn", False)
    ulysses = SimpleNamespace(sp_backend="deepspeed", sp_enabled=True)
    trainer.accelerator = SimpleNamespace(parallelism_config=ulysses)
    with pytest.raises(NotImplementedError, match="Ulysses"):
        trainer.get_train_dataloader()
