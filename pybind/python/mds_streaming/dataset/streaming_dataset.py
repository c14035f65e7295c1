"""`StreamingDataset`: iterating, batches, checkpoints, and the cache."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from inspect import signature
from typing import Any, TypeVar, cast

from mds_streaming._native import (
    printable,
)
from mds_streaming.dataset import held_out, hooks, own_order
from mds_streaming.dataset.batches import Batches, is_one_to_one
from mds_streaming.dataset.batching import Bucket, Pack, Pad
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.job_file import Config, Functions, read_job
from mds_streaming.dataset.mixture import ByStream, describe_numbers
from mds_streaming.dataset.order_settings import Ids
from mds_streaming.dataset.plan import Plan, plan_of
from mds_streaming.dataset.state import lookup, reading, states
from mds_streaming.dataset.state.all_ranks import States
from mds_streaming.transforms.chains import Transforms

D = TypeVar("D", bound="StreamingDataset")


class StreamingDataset(DatasetCore):
    """Samples from one or more streams, dealt out to ranks and workers in upstream's order.

    Give either `streams`, or `remote` and `local`. The arguments from `split` to `keep_zip`, and
    `storage_options`, are described with `Stream`, and are the defaults of all streams. `format`,
    `format_options` and `index` are described there too.

    Args:
        epoch_size: Samples in an epoch over all ranks, such as `"10m"`. Streams are sampled or
            repeated to fill it.
        predownload: How many samples ahead of each worker to fetch. Without it, the look-ahead
            follows the measured rates of consuming and fetching.
        cache_limit: The most bytes for the caches of all streams, such as `"100gb"`.
        sampling_method: Whether a stream that gives only some of its samples gives other ones in
            each epoch (`balanced`) or the same (`fixed`).
        sampling_granularity: How many of a shard's samples are picked at a time for that.
        partition_algo: `relaxed` can resume on any number of nodes; `orig` can't.
        num_canonical_nodes: The parts into which an epoch is cut, whatever the cluster. Without
            it, the first run's nodes, or 64 times that for `py1s` and `py2s`.
        batch_size: Samples in one rank's batch, as in the DataLoader. Iteration needs it.
        shuffle: Whether to shuffle.
        shuffle_algo: `py1e`, `py1br`, `py1s`, `py2s` or `naive`.
        shuffle_seed: The seed of all shuffling and sampling.
        shuffle_block_size: How far samples move. Without it, 4,000,000 over the canonical nodes,
            and at least 262,144. A `mixture` lowers that if its shards wouldn't fit `cache_limit`.
        batching_method: `random`, `stratified`, `per_stream` or `device_per_stream`.
        allow_unsafe_types: Whether to read `pkl` columns, which can run any code.
        replication: How many consecutive ranks get the same samples.
        stream_name: The registered class of the stream for `remote` and `local`.
        stream_config: More arguments for that class.
        compressed_cache: Whether a shard that `cache_limit` pushes out keeps its compressed form,
            so that using it again needs no download.
        shared_cache: A folder that all nodes see. Each shard is then fetched once, for them all.
        shared_cache_limit: The most bytes in that folder.
        peer_cache: The job's nodes, to read from each other's caches before they ask the remote.
        parallel_fetches: How many shards a node fetches at once. Without it, six.
        columns: The columns to read. The others are not touched.
        subset: The samples to read, by their ids through all streams: a `range`, a list of ids, a
            mask, or a `Split`. The data set then behaves as if it had only those.
        mixture: Mixes the streams by a schedule that can be steered, in place of their weights.
        order: Makes each epoch these ids, in this order.
        with_ids: Whether samples and batches get `sample_id` and `stream_id`.
        evaluation: Gives every sample exactly once over all ranks, with no padding. Ranks' counts
            may then differ by one. With `"pad"` they are equal, and samples have `is_padding`.
        rank: This process's place among those that share the data. Without it and the next two,
            they are found at each use, from a live process group or the launcher's variables.
        world_size: The number of such processes.
        ranks_per_node: How many of them are on each node.
        on_mismatch: What becomes of a state from the middle of an epoch of other data or settings:
            `raise` at the load, `defer` that until it is read from, or `warn` and go on. Without
            it, `MDS_ON_MISMATCH`; or else `raise`, and under `mds run` `defer`.
    """

    @classmethod
    def from_config(
        cls: type[D], config: Config, functions: Functions | None = None, **overrides: Any
    ) -> D:
        """The data set of a job file, with any arguments in place of the file's.

        `functions` has the Python functions that the file's `transforms` name.
        """
        job = read_job(config, functions or {}, overrides)
        dataset = cls(**job.arguments)
        vars(dataset).update(_make_batch_options=job.batch_options, _needed_options=job.needed)
        return dataset

    @cached_property
    def batch_options(self) -> dict[str, Any]:
        """The job file's arguments of `batches`, for `dataset.batches(**dataset.batch_options)`."""
        return cast(dict[str, Any], vars(self).get("_make_batch_options", dict)())

    def held_out(self: D, **overrides: Any) -> D:
        """The validation side of each stream's `Split`, as one data set for evaluation.

        Its samples have ids, so one loader gives a loss for each stream. Any arguments take the
        place of this data set's. Its `batch_options` give one epoch.
        """
        other = held_out.of(self, overrides)
        other.batch_options = {**self.batch_options, "steps": None, "count": None}
        return other

    def __iter__(self) -> Iterator[Any]:
        """This worker's samples for the next epoch, each through `__getitem__` and `get_item`."""
        self._refuse_loss()
        hooks.check_for_iteration(self)
        self._check_job_options({})
        return reading.read(self, self._passes.open_pass(self._job))

    def _get_work(self, epoch: int, sample_in_epoch: int) -> Ids:
        """This worker's ids for the rest of an epoch. -1 is an empty slot."""
        return own_order.default_work(self, epoch, sample_in_epoch)

    def batches(
        self,
        *,
        columns: Sequence[str] | None = None,
        pad: Mapping[str, Pad] | None = None,
        flat: Sequence[str] = (),
        dtypes: Mapping[str, Any] | None = None,
        tensors: str | None = None,
        device: Any = None,
        drop_last: bool = False,
        prefetch: int = 8,
        threads: int | None = None,
        pinned_buffers: int = 2,
        where: str | None = None,
        transforms: Transforms | None = None,
        pack: Pack | None = None,
        bucket: Bucket | int | None = None,
        steps: int | None = None,
        count: bool | None = None,
        epoch_steps: int | None = None,
        on_error: str = "raise",
        collate_fn: Callable[[list[Any]], Any] | None = None,
        timeout: float | None = None,
        workers: int = 0,
        worker_mode: str = "process",
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
    ) -> Batches:
        """The next epoch, in the order of iteration, gathered ahead in batches of `batch_size`.

        A batch maps each column of numbers or arrays to one array, and any other to a list.
        `Batches` describes the arguments.
        """
        given = {name: value for name, value in locals().items() if name != "self"}
        self._check_job_options(given)
        return reading.open_batches(self, given)

    def _check_job_options(self, given: Mapping[str, Any]) -> None:
        for name in vars(self).get("_needed_options", ()):
            if not given.get(name) and name in self.batch_options:
                raise ValueError(
                    f"the job file has `{name}`, which this would pass by: give `batches`, the "
                    "loader or the trainer `**dataset.batch_options`. To do without it, delete it "
                    "from that dictionary"
                )

    @property
    def next_epoch(self) -> int:
        """The epoch that the next iteration reads."""
        return self._rank.shared().next().epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        StreamingDataset.set_epoch(self, epoch)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration read this epoch, in workers that are already running too.

        Without calls to this, epochs count up from 0. A loaded state that hasn't been used yet
        still applies, unless it has no whole batch left and `epoch` is the one after its own.
        """
        if epoch < 0:
            raise ValueError(f"`epoch` must be non-negative, but is {epoch}")
        self._refuse_loss()
        if notice := self._passes.set_epoch(self._job(), epoch):
            warnings.warn(printable(notice), stacklevel=2)

    def set_weights(self, weights: ByStream, at_sample: int) -> None:
        """Changes a mixture's weights from a position on, until the next change or phase.

        Every rank must make the same call, and `at_sample` must not be below its `first_unread`.
        Each call adds about 12 bytes for each stream to the state.
        """
        lookup.check_counts(at_sample=at_sample)
        self._rank.shared().set_weights(self._job(), describe_numbers(weights), at_sample)

    def samples_at(self, step: int, epoch: int = 0, **batching: Any) -> list[int]:
        """The ids in a global batch, rank after rank. Steps count from the start, or `epoch`.

        Batches with lanes are made again, with these arguments of `batches` or the latest call's.
        """
        given = self._with_defaults(batching or self._passes.batching)
        return lookup.samples_at(self, step, epoch, given)

    def steps_in_epochs(self, epochs: Iterable[int], **batching: Any) -> list[int]:
        """The steps in each of these epochs, with these arguments of `batches`.

        With `pack`, `where` or a generator, the data is counted for that.
        """
        if not is_one_to_one(self, batching) and batching.get("count") is None:
            batching["count"] = True
        steps = lookup.steps_in_epochs(self, list(epochs), self._with_defaults(batching))
        if None in steps:
            raise ValueError("without a count, an epoch's steps aren't known beforehand")
        return cast(list[int], steps)

    def plan(self, *, exact: bool = False, **batching: Any) -> Plan:
        """What a packed run with these arguments of `batches` takes from each stream, and loses.

        Streams of over 16 MiB are measured on a sample, unless `exact` or `count` is true. After
        `load_state_dict`, the run's past is included. The result is a dictionary, which prints as
        tables. It has `steps`, `ends_early`, `tokens`, `padding_tokens`, `notices`, and for each
        name in `streams`:

        - `tokens`, `share`, `padding_tokens`, `samples`, `epochs`: what it gives to the run.
        - `tokens_per_epoch`, and its relative `error` at 95% confidence. That can't know of a kind
          of shard that was never drawn.
        - `first_epoch_ends_at`, `runs_out_at`: steps, or `None` if the run ends before.
        - `is_counted`, or else `overlap`: the share of an epoch that is still unseen when the first
          lane begins the next.
        - `length_spread`: the standard deviation of its samples' tokens, over their mean.
        - `dropped_by_where`, `excluded_samples`, `dropped_by_transforms`, `skipped_samples`,
          `dropped_as_overlong`, `truncated_documents`, `lost_tokens`: what it loses.
        """
        self._check_job_options(batching)
        return plan_of(self, self._with_defaults(batching), exact)

    def _with_defaults(self, batching: Mapping[str, Any]) -> Mapping[str, Any]:
        arguments = signature(self.batches).bind(**batching)
        arguments.apply_defaults()
        return arguments.arguments

    def skip_steps(self, steps: int) -> None:
        """Makes the next iteration start so many global batches later, in any epoch."""
        lookup.check_counts(steps=steps)
        self._passes.skip_steps(self._job(), steps)

    def state_dict(
        self, num_samples: int | None = None, from_beginning: bool | None = None
    ) -> dict[str, Any]:
        """The position after `num_samples`, which upstream can load too.

        With no arguments, as torchdata calls it, it gives this process's place in its own pass.
        After `batches` with lanes or `steps`, it is the position after the latest batch.

        Args:
            num_samples: What all ranks together have consumed, with replicas counted once.
            from_beginning: Whether that counts from the epoch's start, or from where it resumed.
        """
        return states.save(self, num_samples, from_beginning)

    def load_state_dict(self, obj: States) -> None:
        """Makes the next iteration go on from our state, upstream's, or a list of all ranks'."""
        states.load(self, obj)
        self._loads: int = vars(self).get("_loads", 0) + 1

    @property
    def cache_usage(self) -> int:
        """The bytes on disk that count against `cache_limit`."""
        return self._native.cache_usage()

    def prepare_shard(self, shard_id: int, blocking: bool = True) -> None:
        """Makes sure that a shard is on disk, whole and decompressed.

        Without `blocking`, this returns at once if another process is already fetching it.
        """
        self._native.prepare_shard(shard_id, blocking)

    def evict_shard(self, shard_id: int) -> None:
        """Removes a shard from the cache. Files that can't be made again are left alone."""
        self._native.evict_shard(shard_id)

    def evict_coldest_shard(self) -> None:
        """Removes the cached shard that was opened longest ago."""
        self._native.evict_coldest_shard()

    def stats(self) -> dict[str, float]:
        """What reading has cost so far, summed over this rank's workers, by name.

        - `samples`, `sample_bytes`: all that was read, also ahead. `samples_per_second` and
          `bytes_per_second` count from a call at least ten seconds ago.
        - `batch_wait_seconds`, `batch_queue_depth`: the trainer's own waits in `batches`, and the
          batches that were ready. `wait_decode_seconds` is the part that images caused.
        - `wait_seconds`: the readers' waits. Its parts are `wait_CAUSE_seconds`, for `download`,
          `decompress`, `disk`, `shared_cache`, `peer`, `other_rank` and `order`.
        - `transform_seconds`, `decode_seconds`, `download_seconds`, `shared_cache_seconds`,
          `decompress_seconds`, `disk_seconds`: work on all threads, waited for or not.
        - `skipped_samples`, `dropped_by_where`, `dropped_by_transforms`, `excluded_samples`,
          `overlong_samples`: with several streams, each is also under `streams/NAME/`, as are
          `samples`, `tokens` and `epochs`.
        - `tokens`, `padding_tokens`, `padding_tokens_without_bucket`: of packed and bucketed rows.
        - `fetches`, `fetched_bytes`, `repeated_fetches`, `fetch_queue_depth`, `ranged_bytes`,
          `requests`, `retries`, and `latency_p50_seconds` with its like for 90 and 99.
        - `cache_hits`, `cache_misses`, `compressed_cache_hits`, `shared_cache_hits`, `evictions`,
          `peer_hits`, `peer_bytes`, `peer_failures`.
        - `gpu_copy_wait_seconds`: waits for a pinned buffer.
        """
        return self._counting().stats()

    def prometheus(self, **labels: object) -> str:
        """The same figures in Prometheus's text format, with these labels on every line."""
        return self._counting().prometheus([(name, str(labels[name])) for name in labels])
