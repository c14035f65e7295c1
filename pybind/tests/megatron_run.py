"""What Megatron's trainers do with a loader, through their own functions."""

from megatron_on_cpu import OnCpu, PackedAttention  # isort: skip

import multiprocessing
import sys
import tempfile
from contextlib import closing, nullcontext
from functools import partial
from itertools import islice
from multiprocessing.connection import wait
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from megatron.bridge.data.loaders import setup_data_iterators
from megatron.bridge.data.utils import get_dataset_provider
from megatron.bridge.training import checkpointing, config, gpt_step
from megatron.bridge.training.state import TrainState
from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides
from megatron.core import num_microbatches_calculator as sizes
from megatron.core import parallel_state, rerun_state_machine, tensor_parallel
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer import TransformerConfig
from megatron.core.utils import get_batch_on_this_cp_rank
from megatron.training import checkpointing as core_checkpointing

from mds_streaming import Pack, StreamingDataset
from mds_streaming.megatron import BridgeDataset, MegatronLoader

LENGTH = 32
DATASET = partial(StreamingDataset, local=sys.argv[2], shuffle=True, num_canonical_nodes=1)
SAVED = sys.argv[3]
UNCOUNTED = {"pack": {"multiple_of": 4}, "batches": {"count": False}, "gather_every": 3}


def on_ranks(function, dp=1, tp=1, cp=1, pp=1):
    """Each rank's result. They are forked from here, so that Megatron is imported only once."""
    ranks = dp * tp * cp * pp

    def run(rank):
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
        parallel_state.initialize_model_parallel(tp, pp, context_parallel_size=cp)
        with OnCpu():
            torch.save(function(), f"{folder}/{rank}")
        dist.barrier()

    with tempfile.TemporaryDirectory() as folder:
        running = [multiprocessing.Process(target=run, args=[rank]) for rank in range(ranks)]
        for process in running:
            process.start()
        while running:
            wait([process.sentinel for process in running])
            codes = {process: process.exitcode for process in running}
            if any(codes.values()):
                for process in running:
                    process.kill()
                sys.exit("a rank failed")
            running = [process for process, code in codes.items() if code is None]
        return [torch.load(f"{folder}/{rank}") for rank in range(ranks)]


class Bridge:
    """Bridge's `setup` and `train`, without a model."""

    def __init__(self, step=0, global_rows=4, micro_rows=1, mode="disabled", **options):
        self.groups = ProcessGroupCollection.use_mpu_process_groups()
        sizes.destroy_num_microbatches_calculator()
        sizes.init_num_microbatches_calculator(
            dist.get_rank(), None, global_rows, micro_rows, self.groups.dp.size()
        )
        self.cfg = SimpleNamespace(
            dataset=BridgeDataset(dataset=DATASET, seq_length=LENGTH, **options),
            model=None,
            train=config.TrainingConfig(
                micro_batch_size=micro_rows, global_batch_size=global_rows, train_iters=100
            ),
            validation=config.ValidationConfig(eval_iters=1, eval_interval=10),
            rerun_state_machine=config.RerunStateMachineConfig(),
        )
        provider = partial(get_dataset_provider(self.cfg.dataset), pg_collection=self.groups)
        self.training, self.validation, _ = setup_data_iterators(
            self.cfg, TrainState(), 1, provider, self.groups.dp
        )
        if step:
            checkpointing.maybe_load_dataloader_state(
                self.training, step, SAVED, pg_collection=self.groups
            )
        rerun_state_machine.destroy_rerun_state_machine()
        rerun_state_machine.initialize_rerun_state_machine(mode=rerun_state_machine.RerunMode(mode))
        self.machine = rerun_state_machine.get_rerun_state_machine()
        self.machine.current_iteration = step

    def read(self, steps):
        """What `get_batch` gives in these steps."""
        get = partial(gpt_step.get_batch, self.training, self.cfg, pg_collection=self.groups)
        got = []
        for _ in range(steps):
            while self.machine.should_run_forward_backward(self.training):
                got += [get() for _ in range(sizes.get_num_microbatches())]
        return got

    def save(self, step):
        checkpointing.maybe_save_dataloader_state(
            None, self.training, step, SAVED, pg_collection=self.groups
        )


def train(first, last, **options):
    bridge = Bridge(first, **UNCOUNTED | options)
    got = bridge.read(last - first)
    bridge.save(last)
    return got


def rows_of(*ranks):
    """The tokens that these data-parallel ranks got, in the run's order."""
    return [tokens[0].tolist() for turn in zip(*ranks, strict=True) for tokens, *_ in turn]


def unbroken(rows, lanes=4, count=False):
    pack = Pack(LENGTH, layout="shifted", multiple_of=4, lanes=lanes)
    batches = DATASET(batch_size=1, rank=0, world_size=1).batches(
        pack=pack, steps=rows, count=count
    )
    return [batch["input_ids"][0].tolist() for batch in batches]


def resume():
    given = BridgeDataset(dataset=DATASET, seq_length=LENGTH, batches={"where": bool})
    assert process_config_with_overrides(given).batches == {"where": bool}

    due = unbroken(60)
    first, first_twin, second, second_twin = on_ranks(partial(train, 0, 3), dp=2, tp=2)
    assert rows_of(first, second) == rows_of(first_twin, second_twin) == due[:12]
    assert [own.name for own in Path(SAVED).rglob("*.pt")] == ["train_dataloader_dprank000.pt"]

    assert rows_of(*on_ranks(partial(train, 3, 5), dp=4)) == due[12:20]

    # Every pipeline stage needs the documents' bounds. The global batch grows too.
    stages = on_ranks(partial(train, 5, 7, global_rows=8), pp=3)
    assert rows_of(stages[0]) == due[20:36]
    bounds = [[packed["cu_seqlens_q"].tolist() for *_, packed in own] for own in stages]
    assert bounds[0] == bounds[1] == bounds[2]

    assert rows_of(*on_ranks(train_with_core, dp=2)) == due[36:40]
    on_ranks(partial(resume_from_core, due[40:]))
    with_gathering, without = on_ranks(gather, dp=2)[1]
    assert 4 * with_gathering < without

    counted = partial(train, batches={"count": True})
    before = rows_of(*on_ranks(partial(counted, 0, 2), dp=2))
    assert before + rows_of(*on_ranks(partial(counted, 2, 4))) == unbroken(16, count=True)

    on_ranks(split_context, cp=2)
    on_ranks(rerun_from_a_checkpoint)
    on_ranks(refuse)


def core_loader(**options):
    group = parallel_state.get_data_parallel_group_gloo()
    return MegatronLoader(DATASET, LENGTH, group, global_batch_size=4, **options)


def train_with_core():
    loader = core_loader(**UNCOUNTED)
    iterator = rerun_state_machine.RerunDataIterator(loader)
    groups = ProcessGroupCollection.use_mpu_process_groups()
    checkpointing.maybe_load_dataloader_state(iterator, 7, SAVED, pg_collection=groups)
    got = [[next(iterator)["tokens"]] for _ in range(2)]
    core_checkpointing.maybe_save_dataloader_state(iterator, 8, SAVED)
    return got


def resume_from_core(due):
    loader = core_loader(**UNCOUNTED)
    saved = torch.load(f"{SAVED}/iter_0000008/mp_rank_00/train_dataloader_dprank000.pt")
    loader.restore_state(saved["dataloader_state_dict"])
    assert [batch["tokens"][0].tolist() for batch in islice(loader, len(due))] == due


def split_context():
    """Both ranks have one row, and Core and Bridge give each the same half of it."""
    options = {"batches": {"count": False}, "pack": {"lanes": 2}}
    bridge = Bridge(**options)
    loader = core_loader(context_parallel_size=2, first_step=None, **options)
    for row, (half, *_) in zip(unbroken(8, lanes=2), bridge.read(2), strict=True):
        batch = next(loader)
        assert batch["tokens"][0].tolist() == row
        assert get_batch_on_this_cp_rank(batch, False, bridge.groups.cp)["tokens"].equal(half)
        halves = [None, None]
        dist.all_gather_object(halves, half[0].tolist())
        assert sorted(halves[0] + halves[1]) == sorted(row)


@mock.patch.multiple(torch.cuda, get_rng_state=mock.DEFAULT, set_rng_state=mock.DEFAULT)
@mock.patch("torch.cuda.current_device", lambda: 0)
def rerun_from_a_checkpoint(**_):
    """A bad result that comes twice makes Megatron save, and try that step in the next job."""
    due = unbroken(8)
    bridge = Bridge(mode="validate_results", **UNCOUNTED)
    bridge.read(1)
    assert not any(bridge.machine.should_checkpoint_and_exit())
    got = []
    while bridge.machine.should_run_forward_backward(bridge.training):
        got += [next(bridge.training)["tokens"][0].tolist() for _ in range(4)]
        bridge.machine.validate_result(torch.ones(()), lambda _: True, "a spike")
    assert got == 2 * due[4:] and bridge.machine.should_checkpoint_and_exit()[0]
    bridge.save(1)
    assert rows_of(Bridge(1, **UNCOUNTED).read(1)) == due[4:]


def refuse():
    # Bridge finds no state for this step, and goes on.
    bridge = Bridge(50, validation=partial(DATASET, shuffle=False), first_step=49, **UNCOUNTED)
    with pytest.raises(RuntimeError, match="resumes at step 50, but no state was restored"):
        bridge.read(1)
    stored = DATASET(batch_size=1)[0]["input_ids"].tolist()
    assert next(bridge.validation)["tokens"][0, : len(stored)].tolist() == stored
    assert rows_of(Bridge(50, first_step=50, **UNCOUNTED).read(1)) == unbroken(4)
    for options, message in [
        ({"micro_rows": 2}, "`micro_batch_size` is 2"),
        ({"num_workers": 8}, "`num_workers` is for Bridge's own"),
        ({"gather_every": 0}, "at least 1"),
        ({"pack": {"layout": "transformers"}}, "sets ..layout.. itself"),
        ({"batches": {"pack": None}}, "sets ..pack.. itself"),
    ]:
        with pytest.raises(ValueError, match=message):
            Bridge(**options)


def gather():
    """A resume from rank 0's state makes the other's rows again, from the last gathering only."""
    seen = []

    def note(input_ids):
        seen.append(None)
        return input_ids

    def samples_for_a_resume(gather_every):
        # More threads would transform samples ahead, and those would count too.
        options = {"batches": {"count": False, "transforms": {"input_ids": note}, "threads": 1}}
        with closing(core_loader(gather_every=gather_every, **options)) as loader:
            list(islice(loader, 1010))
            states = [loader.save_state() if dist.get_rank() == 0 else None]
            due = next(loader)["tokens"]
        dist.broadcast_object_list(states)
        with closing(core_loader(**options)) as loader:
            seen.clear()
            loader.restore_state(states[0])
            assert next(loader)["tokens"].equal(due)
            return len(seen)

    return samples_for_a_resume(100), samples_for_a_resume(None)


@torch.no_grad()
@mock.patch("torch.cuda.current_device", lambda: "cpu")
@mock.patch.object(type(tensor_parallel.get_cuda_rng_tracker()), "fork", lambda *_: nullcontext())
def compare_losses():
    layer = get_gpt_layer_local_spec()
    layer.submodules.self_attention.submodules.core_attention = PackedAttention
    shape = {"num_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "init_method_std": 0.3}
    torch.manual_seed(0)
    model = GPTModel(
        TransformerConfig(use_cpu_initialization=True, **shape),
        layer,
        vocab_size=2048,
        max_sequence_length=LENGTH,
        pg_collection=ProcessGroupCollection.use_mpu_process_groups(),
    ).eval()

    def summed(tokens, labels, positions):
        """With no bounds but the row's."""
        ends, length = torch.tensor([0, tokens.numel()]), tokens.numel()
        whole = PackedSeqParams("thd", cu_seqlens_q=ends, cu_seqlens_kv=ends, max_seqlen_q=length)
        losses = model(tokens, positions, None, labels=labels, packed_seq_params=whole)
        return losses[labels >= 0].sum()

    stored = [torch.tensor(own["input_ids"]) for own in DATASET(batch_size=1)]
    documents = {own[0].item(): own[None] for own in stored}
    for pack in [{}, {"multiple_of": 4, "max_pieces": 3}]:
        pack |= {"method": "best_fit"}
        bridge, twin = Bridge(pack=pack), core_loader(pack=pack)
        state = SimpleNamespace(
            cfg=bridge.cfg, timers=mock.Mock(), straggler_timer=mock.MagicMock()
        )
        loss = leaking = due = 0
        for batch in islice(twin, 8):
            losses, loss_of = gpt_step.forward_step(state, bridge.training, model)
            own_loss, num_labels, _ = loss_of(losses)
            starts = batch["tokens"][(batch["position_ids"] == 0) & ~batch["padding_mask"]]
            alone = [documents[start] for start in starts.tolist()]
            assert num_labels == sum(own.numel() - 1 for own in alone)
            assert batch["padding_mask"].equal(batch["tokens"] == 0)
            loss += own_loss
            leaking += summed(batch["tokens"], batch["labels"], batch["position_ids"])
            for own in alone:
                due += summed(own[:, :-1], own[:, 1:], torch.arange(own.numel() - 1)[None])
        torch.testing.assert_close(loss, due, rtol=1e-5, atol=0)
        assert abs(leaking / due - 1) > 1e-4


def losses():
    on_ranks(compare_losses)


globals()[sys.argv[1]]()
