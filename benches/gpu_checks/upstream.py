"""Upstream's loader, with all that its users can do to keep a GPU fed."""

from itertools import repeat

import torch

PREFETCH_FACTOR = 2


def worker_counts(rig):
    """Few suit cheap samples, and many suit costly ones."""
    return sorted({min(count, rig.cores) for count in [2, 8, 32]})


def batches(rig, job, workers):
    import streaming

    # `predownload` is left alone: the shards are local, and working further ahead would only take
    # time from the steps that are measured.
    dataset = job.upstreams_class(streaming.StreamingDataset)(
        local=job.folder,
        batch_size=job.batch_size,
        shuffle=True,
        # Its workers stall between epochs, which are rare with real data.
        epoch_size=200_000 if rig.is_gpu else 2000,
    )
    loader = streaming.StreamingDataLoader(
        dataset,
        batch_size=job.batch_size,
        num_workers=workers,
        prefetch_factor=PREFETCH_FACTOR,
        persistent_workers=True,
        pin_memory=rig.is_gpu,
        drop_last=True,
        multiprocessing_context="fork",
        timeout=15,
    )
    on_host = (batch for epoch in repeat(loader) for batch in epoch)
    return _uploaded_ahead(rig.device, on_host) if rig.is_gpu else on_host


def _uploaded_ahead(device, on_host):
    """Each upload runs on a stream of its own, during the step before."""
    copying, computing = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    ready = None
    for batch in on_host:
        with torch.cuda.stream(copying):
            coming = {name: it.to(device, non_blocking=True) for name, it in batch.items()}
        if ready:
            yield ready
        computing.wait_stream(copying)
        for tensor in coming.values():
            tensor.record_stream(computing)
        ready = coming
