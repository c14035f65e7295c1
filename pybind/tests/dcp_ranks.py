"""Runs that are saved by torch.distributed.checkpoint, and resumed on other ranks.

usage: dcp_ranks.py save|resume FOLDER
"""

import json
import sys
from itertools import islice, product
from pathlib import Path

import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from mds_streaming import (
    AllRanks,
    Mixture,
    Pack,
    Pad,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
)

PACKED = {"pack": Pack(32, method="best_fit")}
PADDED = {"pad": {"input_ids": Pad()}}
#: The options of `batches`, whether a mixture is steered, and whether it is given a stream.
RUNS = {
    "plain": (PADDED, False, False),
    "packed": (PACKED | {"count": False}, False, False),
    "counted": (PACKED, False, False),
    "steered": (PADDED, True, False),
    "packed and steered": (PACKED, True, False),
    "given a stream": (PADDED, True, True),
    "packed and given a stream": (PACKED, True, True),
}
SOURCES = {
    "batches": lambda dataset, options: dataset.batches(**options),
    "loader": lambda dataset, options: StreamingDataLoader(dataset, **options),
}


def opened(folder, is_mixture, has_third):
    streams = [Stream(local=folder / name, name=name) for name in "abc"[: 2 + has_third]]
    phases = {0: {"a": 3, "b": 1}} | ({150: {"a": 1, "c": 2}} if has_third else {})
    order = {"shuffle": True, "mixture": Mixture(phases) if is_mixture else None}
    return StreamingDataset(streams=streams, batch_size=6 // dist.get_world_size(), **order)


def global_rows(source, count):
    own = [
        [[*filter(None, row)] for row in it["input_ids"].tolist()] for it in islice(source, count)
    ]
    ranks = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, own)
    return [sorted(row for batch in step for row in batch) for step in zip(*ranks, strict=True)]


def main(action, folder):
    dist.init_process_group("gloo")
    folder = Path(folder)
    for name, kind, is_gathered in product(RUNS, SOURCES, [False, True]):
        options, is_steered, gets_stream = RUNS[name]
        options = {**options, "steps": 1000}
        path = folder / f"{name} {kind} {is_gathered}"
        dataset = opened(folder, is_steered, gets_stream and action == "resume")
        if action == "save":
            if is_steered:
                dataset.set_weights({"a": 1, "b": 5}, at_sample=30)
            dataset.skip_steps(3)
        source = SOURCES[kind](dataset, options)
        state = {"data": AllRanks(source) if is_gathered else source}
        if action == "resume":
            dcp.load(state, checkpoint_id=path)
            assert source.state_dict()["step"] == 9, path
            assert global_rows(source, 30) == json.loads((path / "rows.json").read_text()), path
            continue
        batches = iter(source)
        global_rows(batches, 9)
        dcp.save(state, checkpoint_id=path)
        if gets_stream:
            # What the run gives with the new stream, from all ranks' states and without DCP.
            dataset = opened(folder, True, True)
            dataset.load_state_dict(source.state_dict(all_ranks=True))
            batches = dataset.batches(**options)
        rows = global_rows(batches, 30)
        if dist.get_rank() == 0:
            (path / "rows.json").write_text(json.dumps(rows))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
