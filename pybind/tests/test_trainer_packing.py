"""Under StreamingTrainer, packed documents stay apart, or the model is refused."""

import copy
import functools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import TrainingArguments, modeling_flash_attention_utils

from documents import write
from mds_streaming import Pack, StreamingDataset
from mds_streaming.huggingface import StreamingTrainer
from tiny_models import ARCHITECTURES, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def trainer_of(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("packing"), np.random.default_rng(0)
    samples = ({"input_ids": rng.integers(3, 60, rng.integers(5, 14))} for _ in range(40))
    data = write(folder / "data", {"input_ids": "ndarray:int64"}, samples)

    def make(model, rows=2, kind=StreamingTrainer, arguments=None, **options):
        settings = {"max_steps": 2, "per_device_train_batch_size": rows, "save_strategy": "no"}
        settings |= {"use_cpu": True, "report_to": [], "disable_tqdm": True}
        args = TrainingArguments(folder / "run", **settings | (arguments or {}))
        dataset = StreamingDataset(local=data)
        return kind(model, args, train_dataset=dataset, **{"pack": Pack(32), **options})

    # For models this small, threads only wait for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield make
    torch.set_num_threads(threads)


class Trusting(StreamingTrainer):
    def check_documents_stay_apart(self, batch):
        pass


def first_batch(trainer):
    return next(iter(trainer.get_train_dataloader()))


@functools.cache
def starts_of_documents(trainer_of, rows):
    positions = first_batch(trainer_of(OwnModel(), rows, Trusting))["position_ids"]
    return (positions.flatten() == 0).nonzero().flatten()


@torch.no_grad()
def gap(model, trainer_of, rows):
    """Between the logits of a real batch, and those of each of its documents alone."""
    batch = first_batch(trainer_of(model, rows, Trusting))
    starts = starts_of_documents(trainer_of, rows)
    assert len(starts) > 2 * rows
    documents = batch["input_ids"].flatten().tensor_split(starts[1:])
    alone = torch.cat([model(input_ids=own[None], use_cache=False).logits[0] for own in documents])
    packed = model(**batch).logits.flatten(0, 1)
    return float((packed - alone).abs().max() / alone.std())


def is_refused(trainer):
    try:
        first_batch(trainer)
    except ValueError as error:
        assert "Use `pad`" in str(error)
        return True
    return False


@pytest.mark.integration
@pytest.mark.timeout(1200)
def test_of_all_architectures_just_those_that_leak_are_refused(trainer_of):
    verdicts = {}
    for name in ARCHITECTURES:
        if (model := tiny_model(name)) is None:
            continue
        # Some kernels take packed documents only in a single row.
        for rows in [2, 1]:
            try:
                leaks = gap(model, trainer_of, rows) > 3e-3
            except (ValueError, RuntimeError):
                leaks = True
            verdicts[name, rows] = leaks, is_refused(trainer_of(model, rows))
            if not leaks:
                break
    assert {key: own for key, own in verdicts.items() if own[0] != own[1]} == {}
    assert sum(not leaks for leaks, _ in verdicts.values()) > 120
    assert all(verdicts[name, 1][1] for name in ["jamba", "lfm2", "mamba", "qwen3_next"])


@pytest.mark.parametrize("precision", ["fp32", "bf16", "autocast"])
@pytest.mark.parametrize(
    ("name", "leaks"), [("gpt2", False), ("mixtral", False), ("jamba", True), ("roberta", True)]
)
def test_a_faint_leak_is_told_from_rounding_and_dropout(trainer_of, name, leaks, precision):
    model = tiny_model(name, 0.02).train()
    model = model.bfloat16() if precision == "bf16" else model
    assert is_refused(trainer_of(model, arguments={"bf16": precision == "autocast"})) == leaks


def test_flash_attention_keeps_documents_apart_in_several_rows(trainer_of, monkeypatch):
    """Only the two kernels, which need a GPU, are ours. transformers chooses between them."""

    def whole(q, k, v, causal=True, softmax_scale=None, **_):
        heads = (own.transpose(1, 2) for own in (q, k, v))
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(*heads, is_causal=causal, scale=softmax_scale).transpose(1, 2)

    def pieces(q, k, v, cu_seqlens_q, cu_seqlens_k, causal=True, softmax_scale=None, **_):
        parts = zip(
            *(own.tensor_split(cu_seqlens_q[1:-1].tolist()) for own in (q, k, v)), strict=True
        )
        return torch.cat(
            [whole(*(own[None] for own in part), causal, softmax_scale)[0] for part in parts]
        )

    def lazy_import(*_, **__):
        def options(is_causal, softmax_scale, **_):
            return {"causal": is_causal, "softmax_scale": softmax_scale}

        return (whole, pieces, None, None, None), (options, None)

    monkeypatch.setattr(modeling_flash_attention_utils, "lazy_import_flash_attention", lazy_import)
    model = tiny_model("llama")
    model.config._attn_implementation = "flash_attention_2"
    assert gap(model, trainer_of, 2) < 1e-4 and not is_refused(trainer_of(model))

    # `nn.DataParallel` can't share `cu_seq_lens` out, which a device's single row does without.
    for rows in [1, 2]:
        trainer = trainer_of(model, rows)
        trainer.args._n_gpu, trainer._train_batch_size = 2, 2 * rows
        assert is_refused(trainer) == (rows == 2)


def test_the_trial_changes_no_weight_generator_or_mode(trainer_of):
    def after(kind):
        model = copy.deepcopy(untrained)
        model.register_forward_pre_hook(lambda *_: (random.random(), np.random.rand(), None)[2])
        trainer_of(model, kind=kind).train()
        draws = [random.random(), np.random.rand(), torch.rand(1).item()]
        return draws, [own.tolist() for own in model.state_dict().values()]

    untrained = tiny_model("gpt2")
    assert after(StreamingTrainer) == after(Trusting)
    untrained.train().transformer.h[0].eval()
    modes = [module.training for module in untrained.modules()]
    first_batch(trainer_of(untrained))
    assert [module.training for module in untrained.modules()] == modes


class OwnModel(torch.nn.Embedding):
    """It gives only a loss, and reads the default layout. Each token sees the one before it."""

    def __init__(self, is_careful=True):
        super().__init__(64, 64)
        self.is_careful = is_careful

    def forward(self, input_ids, labels, sequence_id, position_ids):
        own = super().forward(input_ids)
        is_same = (sequence_id == sequence_id.roll(1, 1)) & (position_ids > 0)
        logits = own + own.roll(1, 1) * (is_same[..., None] | (not self.is_careful))
        return {"loss": torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:])}


@pytest.mark.parametrize("is_careful", [True, False])
def test_a_users_own_model_is_tried_by_its_loss(trainer_of, is_careful):
    assert is_refused(trainer_of(OwnModel(is_careful))) != is_careful


def test_a_tokenizers_attention_mask_doesnt_reach_the_model(trainer_of):
    masked = {"input_ids": lambda ids: {"input_ids": ids, "attention_mask": [1] * len(ids)}}
    trainer = trainer_of(tiny_model("llama"), transforms=masked)
    assert "attention_mask" not in first_batch(trainer)


def test_attention_across_documents_is_given_when_asked_for(trainer_of):
    trainer = trainer_of(tiny_model("lfm2"), attend_across_documents=True)
    batch = first_batch(trainer)
    assert batch.keys() == {"input_ids", "labels", "position_ids", "use_cache"}
    assert batch["position_ids"].tolist() == [list(range(32))] * 2
    assert trainer.train().training_loss > 0
    with pytest.raises(ValueError, match="only with `pack`"):
        StreamingTrainer(OwnModel(), attend_across_documents=True)


def test_context_parallelism_is_refused_unless_rows_are_one_text(trainer_of):
    pack = Pack(32)
    for attends in [False, True]:
        trainer = trainer_of(tiny_model("llama"), attend_across_documents=attends)
        trainer.accelerator = SimpleNamespace(parallelism_config=SimpleNamespace(cp_enabled=True))
        if attends:
            assert trainer._pack_for_model(pack).layout == "transformers"
        else:
            with pytest.raises(ValueError, match="context parallelism drops the mask"):
                trainer._pack_for_model(pack)


@pytest.mark.parametrize("layout", ["transformers", "shifted"])
@torch.no_grad()
def test_padded_pieces_have_the_loss_of_their_documents_alone(trainer_of, layout):
    model = tiny_model("llama")
    dataset = StreamingDataset(local=trainer_of(model).train_dataset.streams[0].local, batch_size=3)
    pack = Pack(32, method="best_fit", layout=layout, multiple_of=8, max_pieces=3)
    alone = [torch.tensor(own["input_ids"])[None] for own in dataset]
    due = sum(model(ids, labels=ids).loss * (ids.shape[1] - 1) for ids in alone)
    loss = 0
    for batch in dataset.batches(pack=pack):
        ids, positions, labels = (
            torch.tensor(batch[name]) for name in ["input_ids", "position_ids", "labels"]
        )
        logits = model(ids, position_ids=positions, use_cache=False).logits
        if layout == "transformers":
            logits, labels = logits[:, :-1], labels[:, 1:]
        loss += torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, reduction="sum")
    assert loss == pytest.approx(due, rel=1e-5)


def test_labels_are_not_shifted_twice(trainer_of):
    with pytest.raises(ValueError, match="shift the labels themselves"):
        first_batch(trainer_of(tiny_model("llama"), pack=Pack(32, layout="shifted")))
