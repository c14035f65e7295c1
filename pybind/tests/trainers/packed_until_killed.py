"""Packs from the latest checkpoint on, and notes each step's rows. One rank is killed at a step."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist

from mds_streaming import Pack, StreamingDataset

data, scratch, fatal_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
dataset = StreamingDataset(
    remote=data, local=scratch / "cache", batch_size=12 // dist.get_world_size(), shuffle=True
)
saved = scratch / "state.json"
if saved.exists():
    dataset.load_state_dict(json.loads(saved.read_text()))
batches = dataset.batches(pack=Pack(32, method="best_fit"), steps=24)
for batch in batches:
    state = batches.state_dict(all_ranks=True)
    if state["step"] == fatal_step and dist.get_rank() == dist.get_world_size() - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    of_ranks = [None] * dist.get_world_size()
    dist.all_gather_object(of_ranks, batch["input_ids"].tolist())
    if dist.get_rank() == 0:
        rows = sorted(row for rows in of_ranks for row in rows)
        (scratch / f"step-{state['step']}").write_text(json.dumps(rows))
        if state["step"] % 3 == 0:
            saved.write_text(json.dumps(state))
