"""What torchtitan's Trainer does with a loader, as far as that needs no GPU."""

import json
import os
import sys
from functools import partial
from itertools import islice
from pathlib import Path

sys.path.insert(0, f"{os.environ['MDS_TEST_PACKAGES']}/trl")
sys.path.insert(0, f"{os.environ['MDS_TEST_PACKAGES']}/torchtitan")

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torchtitan.components.loss import cross_entropy_loss
from torchtitan.config import ParallelismConfig
from torchtitan.models.common.attention.attention import create_varlen_metadata_for_document
from torchtitan.models.llama3.flavors import build_model_config

from mds_streaming import StreamingDataset
from mds_streaming.torchtitan import TitanDataLoader

LENGTH, GLOBAL_ROWS = 32, 4


def loader_of(data, rank=0, ranks=1, **options):
    dataset = partial(StreamingDataset, local=data, shuffle=True)
    return TitanDataLoader.Config(dataset=dataset, **options).build(
        dp_world_size=ranks,
        dp_rank=rank,
        tokenizer=None,
        max_context_length=LENGTH,
        num_tokens_per_microbatch=LENGTH * GLOBAL_ROWS // ranks,
    )


def train(data, folder, sharing, steps):
    """`sharing` ranks in a row have the same data, as under tensor parallelism."""
    dist.init_process_group("gloo")
    rank, ranks = (own // int(sharing) for own in [dist.get_rank(), dist.get_world_size()])
    loader = loader_of(data, rank, ranks, batches={"count": False})
    if Path(folder, "checkpoint").exists():
        dcp.load({"dataloader": loader}, checkpoint_id=f"{folder}/checkpoint")
    rows = [own.input.view(-1, LENGTH).tolist() for own in islice(loader, int(steps))]
    dcp.save({"dataloader": loader}, checkpoint_id=f"{folder}/checkpoint")
    Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(rows))
    loader.close()


@torch.no_grad()
def compare_losses(data):
    options = {"parallelism": ParallelismConfig(), "seq_len": LENGTH, "attn_backend": "flex"}
    model = build_model_config("debugmodel", **options).build()
    model.init_states()

    def summed(tokens, labels, positions, padding=None):
        where = model._get_attention_metadata(positions=positions, padding_mask=padding)
        return cross_entropy_loss(model(tokens, positions, where, padding_mask=padding), labels)

    documents = [
        torch.tensor(own["input_ids"]) for own in StreamingDataset(local=data, batch_size=1)
    ]
    due = sum(summed(own[:-1], own[1:], torch.arange(len(own) - 1)) for own in documents)
    loss = leaking = labels = 0
    for own in loader_of(data, repeat=False, pack={"method": "best_fit"}, max_num_documents=9):
        # It asserts that the documents and the padding fit their fixed room.
        create_varlen_metadata_for_document(
            own.positions,
            padding_mask=own.padding_mask,
            max_num_documents=9,
            max_context_length=LENGTH,
        )
        loss += summed(own.input, own.labels, own.positions, own.padding_mask)
        leaking += summed(own.input, own.labels, torch.arange(len(own.input)) % LENGTH)
        labels += own.loss_token_counts
    assert labels == sum(len(own) - 1 for own in documents)
    torch.testing.assert_close(loss, due, rtol=1e-5, atol=0)
    assert abs(leaking / due - 1) > 1e-4


globals()[sys.argv[1]](*sys.argv[2:])
