"""Making a data set of new columns, which lines up with another so that the two can be joined."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any

from mds_streaming import _native
from mds_streaming._overrides import is_overridden
from mds_streaming.dataset.hooks import has_stream_options
from mds_streaming.dataset.stream import Path
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.storage.upload import remote_for_writing
from mds_streaming.writer.code_version import code_version
from mds_streaming.writer.writer import MDSWriter

#: From each column's values for some samples, each new column's.
Function = Callable[[dict[str, list[Any]]], Mapping[str, Any]]


def derive(
    dataset: StreamingDataset,
    function: Function,
    *,
    out: Path,
    columns: Mapping[str, str],
    batch_size: int = 256,
    part: tuple[int, int] = (0, 1),
    version: str | int | None = None,
    **writer_options: Any,
) -> bool:
    """Runs a function over a data set in stored order, and writes its results for `Stream(join=)`.

    After an interruption, the same call goes on with the blocks of samples that are missing.
    Blocks of other data, or of another function, are refused.

    Args:
        dataset: Its samples are read by id, so its shuffling and its ranks don't matter.
        function: Takes a batch, with a list for each column, and gives a list or an array for each
            new column, with a value for each sample.
        out: A folder or a URL.
        columns: Each new column's encoding. One that the function doesn't give is copied from the
            data set, such as an id for `Stream(on=)`.
        batch_size: The most samples in a batch.
        part: This job's number from 0, and the number of jobs that share the work.
        version: Names the function, in place of a hash of its code. Change it with anything that
            the code doesn't show, such as a model's weights.
        **writer_options: Such as `compression` or `storage_options`, as for `MDSWriter`.

    Returns:
        Whether all jobs are done, and so the result has its index.
    """
    if batch_size < 1:
        raise ValueError(f"`batch_size` must be positive, but is {batch_size}")
    if dataset._native.has_subset():
        raise ValueError("A join is by position among all samples, so leave out `subset`")
    if has_stream_options(dataset):
        raise ValueError(
            "`derive` reads every sample as it is stored, so leave out the streams' `where`, "
            "`exclude` and `transforms`. Give them to the stream that joins the results"
        )
    out = os.fspath(out)
    for stream in dataset.streams:
        if stream._in_place and _is_within(out, stream.remote or stream.local):
            raise ValueError(
                f"{_native.printable(out)} is within the corpus, where the results would be "
                "read as more records: write to a folder beside it"
            )
    remote = remote_for_writing(out, 2, writer_options.get("storage_options"))
    encodings = ", ".join(f"{name}={columns[name]}" for name in sorted(columns))
    hooks = [
        it for it in ("__getitem__", "get_item") if is_overridden(dataset, StreamingDataset, it)
    ]
    if version is None:
        version = code_version(function, *(getattr(type(dataset), hook) for hook in hooks))
    derivation = _native.Derivation(remote, dataset._native, f"giving {encodings}", str(version))
    blocks = derivation.begin(f"{part[0]}/{part[1]}")
    with ThreadPoolExecutor(1) as ahead:
        for number, (folder, shard, first, end) in enumerate(blocks):
            for _, next_shard, *_ in blocks[number + 1 : number + 2]:
                # If this fails, so will reading the shard, which then says why.
                if next_shard != shard:
                    ahead.submit(dataset.prepare_shard, next_shard)
            dataset.prepare_shard(shard)
            place = _native.join_location(out, folder)
            with MDSWriter(out=place, columns=columns, **writer_options) as writer:
                for start in range(first, end, batch_size):
                    samples = [dataset[id] for id in range(start, min(start + batch_size, end))]
                    for values in zip(*_results(function, samples, columns, start), strict=True):
                        writer.write(dict(zip(columns, values, strict=True)))
    return derivation.finish()


def _is_within(place: str, folder: str) -> bool:
    def path(it: str) -> PurePosixPath:
        it = it.removeprefix("file://").partition("?")[0]
        return PurePosixPath(it if _native.scheme_of(it) else os.path.realpath(it))

    return path(place).is_relative_to(path(folder))


def _results(
    function: Function, samples: list[Any], columns: Mapping[str, str], start: int
) -> list[Sequence[Any]]:
    """Each column's values, once they are seen to line up."""
    batch = {name: [sample[name] for sample in samples] for name in samples[0]}
    # The function may change the batch, but what is copied must stay in its order.
    copied = {name: list(batch[name]) for name in columns if name in batch}
    made = function(batch)
    if unknown := sorted(set(made) - set(columns)):
        raise ValueError(f"The function gave {unknown}, which `columns` doesn't have")
    results = {**copied, **made}
    for name in columns:
        if name not in results:
            raise ValueError(f"The function gave no {name!r}, and the data set has none")
        if len(results[name]) != len(samples):
            raise ValueError(
                f"The function gave {len(results[name])} values of {name!r} for the "
                f"{len(samples)} samples from {start} on"
            )
    return [results[name] for name in columns]
