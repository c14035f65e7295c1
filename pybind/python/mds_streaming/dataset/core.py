"""An open data set: its arguments, its attributes, and its samples by id."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from mds_streaming._native import (
    Dataset,
    Job,
    OrderSettings,
    RankRecord,
    choose_on_mismatch,
)
from mds_streaming.dataset import attributes
from mds_streaming.dataset.accelerate import refuse_loss
from mds_streaming.dataset.array import Array
from mds_streaming.dataset.attributes import Derived, FromShardTable
from mds_streaming.dataset.in_place import Remotes
from mds_streaming.dataset.mixture import Mixture
from mds_streaming.dataset.opening import Opening, complete_streams, options_among
from mds_streaming.dataset.order_settings import Ids, order_of
from mds_streaming.dataset.peers import PeerCache
from mds_streaming.dataset.rank import PLACE_ARGUMENTS, Rank
from mds_streaming.dataset.shard_table import Counts, ShardTable
from mds_streaming.dataset.spanner import Spanner
from mds_streaming.dataset.state.passes import Passes
from mds_streaming.dataset.stream import WEIGHTS, Path, Stream
from mds_streaming.dataset.subset import Subset
from mds_streaming.dataset.torch_base import IterableDataset
from mds_streaming.dataset.world import WorldOf
from mds_streaming.formats.shards import Reader
from mds_streaming.formats.sizes import bytes_to_int, number_abbrev_to_int


class DatasetCore(Array, IterableDataset):
    """The part of `StreamingDataset` on which its orders, passes and states are built."""

    num_canonical_nodes = Derived()
    shuffle_block_size = Derived()
    shards = FromShardTable[list[Reader]]()
    spanner = FromShardTable[Spanner]()
    samples_per_shard = FromShardTable[Counts]()
    sample_offset_per_shard = FromShardTable[Counts]()
    stream_per_shard = FromShardTable[Counts]()
    samples_per_stream = FromShardTable[Counts]()
    sample_offset_per_stream = FromShardTable[Counts]()
    shards_per_stream = FromShardTable[Counts]()
    shard_offset_per_stream = FromShardTable[Counts]()
    _unique_rank_world = WorldOf(counts_replicas_once=False, has_workers=False)
    _unique_worker_world = WorldOf(counts_replicas_once=False, has_workers=True)
    _parallel_rank_world = WorldOf(counts_replicas_once=True, has_workers=False)
    _parallel_worker_world = WorldOf(counts_replicas_once=True, has_workers=True)

    def __init__(
        self,
        *,
        streams: Sequence[Stream] | None = None,
        remote: Remotes | None = None,
        local: Path | None = None,
        split: str | None = None,
        download_retry: int = 2,
        download_timeout: float = 60,
        validate_hash: str | None = None,
        keep_zip: bool = False,
        epoch_size: int | str | None = None,
        predownload: int | None = None,
        cache_limit: int | str | None = None,
        sampling_method: str = "balanced",
        sampling_granularity: int = 1,
        partition_algo: str = "relaxed",
        num_canonical_nodes: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = False,
        shuffle_algo: str = "py1e",
        shuffle_seed: int = 9176,
        shuffle_block_size: int | None = None,
        batching_method: str = "random",
        allow_unsafe_types: bool = False,
        replication: int | None = None,
        stream_name: str = "stream",
        stream_config: dict[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        compressed_cache: bool = False,
        shared_cache: Path | None = None,
        shared_cache_limit: int | str | None = None,
        peer_cache: PeerCache | None = None,
        parallel_fetches: int | None = None,
        columns: Sequence[str] | None = None,
        subset: Subset | None = None,
        mixture: Mixture | None = None,
        order: Sequence[int] | Ids | None = None,
        with_ids: bool = False,
        evaluation: bool | str = False,
        rank: int | None = None,
        world_size: int | None = None,
        ranks_per_node: int | None = None,
        on_mismatch: str | None = None,
        format: str | None = None,
        format_options: Mapping[str, Any] | None = None,
        index: Path | None = None,
    ) -> None:
        given = dict(locals())
        # A program may open a data set anew by calling this again.
        self._forget("_opening", "_native", "_shard_table")
        on_mismatch = on_mismatch and choose_on_mismatch(on_mismatch, "raise")
        if bool(streams) == bool(remote or local):
            raise ValueError("You must provide either `streams` or `remote`/`local`, but not both")
        self._arguments = {name: own for name, own in given.items() if name != "self"}
        self.predownload = predownload
        self.cache_limit = bytes_to_int(cache_limit) if cache_limit else None
        self.sampling_method = sampling_method
        self.sampling_granularity = sampling_granularity
        self.partition_algo = partition_algo
        self.num_canonical_nodes = num_canonical_nodes
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.shuffle_algo = shuffle_algo
        self.shuffle_seed = shuffle_seed
        self.shuffle_block_size = shuffle_block_size
        self.batching_method = batching_method
        self.allow_unsafe_types = allow_unsafe_types
        self.replication = replication
        self.initial_physical_nodes: int | None = None
        self.epoch_seed_change = shuffle and sampling_method == "balanced"
        self._columns = columns
        self._evaluation = evaluation
        self._has_begun = False
        self._order_settings()
        attributes.warn_of_short_predownload(predownload, batch_size)

        self.streams = complete_streams(given)
        opening = Opening.of(self.streams, options_among(given))
        self._has_own_readers = opening.has_own_readers()
        table = ShardTable(opening)
        self.num_streams = len(self.streams)
        self.num_shards = int(table.shards_per_stream.sum())
        self.num_samples = int(table.samples_per_stream.sum())
        self._rank = Rank({name: given[name] for name in PLACE_ARGUMENTS})
        self._passes = Passes(self._rank, on_mismatch)
        vars(self)["_native"] = opening.native
        self._adopt(opening, self._rank.shared())
        if mixture is not None or order is not None:
            # Settings that don't suit those are refused now, and not in a worker.
            self._any_job()

    @property
    def size(self) -> int:
        """The samples that the streams have, which is the range of ids."""
        return self.num_samples

    @property
    def stream_names(self) -> list[str]:
        """Each stream's `name`, or else its number, as `stats` has them."""
        names = [stream._name_in_mixture for stream in self.streams]
        return [name or str(number) for number, name in enumerate(names)]

    @property
    def length(self) -> int:
        """The same as `len`, unless a subclass changes that."""
        return DatasetCore.__len__(self)

    def __len__(self) -> int:
        """This rank's share of an epoch."""
        return self._job().as_of(self._rank.shared().next().rewound()).samples_per_rank()

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        """One sample, by id. Its shard is fetched if need be.

        `retry` is upstream's guard against a shard's eviction in mid-read, which can't happen here.
        """
        if self._has_own_readers:
            shard, index = self.spanner[sample_id]
            return self._native.read_with(sample_id, lambda: self.shards[shard][index])
        return self._native.get(sample_id)

    def original_id(self, sample_id: int) -> int:
        """The id that a sample would have without any `subset`."""
        return self._native.original_id(sample_id)

    def id_in_stream(self, sample_id: int) -> tuple[int, int]:
        """The number of a sample's stream, and the id by which that one's `exclude` knows it."""
        return self._native.id_in_stream(sample_id)

    def held_state(self) -> Any:
        """What a subclass's `__iter__` has read but not yet yielded, such as a packer's tokens.

        A `StreamingDataLoader` calls this in each worker after each batch, and saves the result.
        """
        return None

    def load_held_state(self, state: Any) -> None:
        """Takes back what `held_state` gave, before `__iter__` is called on a resume."""
        raise NotImplementedError(f"{type(self).__name__} must override `load_held_state` too")

    def resample_streams(self, epoch: int, stream_id: int | None = None) -> tuple[Ids, Ids]:
        """An epoch before it is shuffled: the length of each pass over a shard, and all their ids.

        A subclass may override this, or `_get_work`.
        """
        return self._any_job().unshuffled(self._rank.shared().base().moved_to(epoch), stream_id)

    @property
    def first_unread(self) -> int:
        """The first position of a mixture that this rank and its workers haven't read ahead to."""
        return self._rank.shared().first_unread(self._job())

    @property
    def epoch_size(self) -> int:
        """The samples in an epoch, over all ranks. Setting it counts from the next epoch."""
        if "_rank" not in vars(self):
            return cast(int, vars(self).get("epoch_size"))
        return self._rank.shared().epoch_size(self._any_job())

    @epoch_size.setter
    def epoch_size(self, size: int | str | None) -> None:
        # A subclass may note its own argument here, before or after it opens the data set.
        if "_rank" not in vars(self):
            vars(self)["epoch_size"] = size
        elif size and number_abbrev_to_int(size) != self.epoch_size:
            self._reweigh(None, "epoch_size", number_abbrev_to_int(size))

    def _get_work(self, epoch: int, sample_in_epoch: int) -> Ids:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if "_opening" not in vars(self):
            return super().__setattr__(name, value)
        attributes.check_settable(self, name, value)
        if self._opening.has_mixture:
            attributes.check_mixture_unread(self, name, value)
        is_watched = name in attributes.OF_THE_RUN | attributes.OF_THE_OPENING
        is_changed = is_watched and vars(self).get(name) != value
        if is_changed and name == "cache_limit":
            self._keep_shuffle_of_mixture()
        super().__setattr__(name, value)
        if is_changed and name in attributes.OF_THE_RUN:
            self._rank.shared().resettle(self._any_job(), self.initial_physical_nodes)
        elif is_changed:
            self._forget("_native")

    def _keep_shuffle_of_mixture(self) -> None:
        """Its default block size follows from `cache_limit`, but only until the run has begun."""
        if self._opening.has_mixture and (self._has_begun or self.first_unread > 0):
            vars(self)["shuffle_block_size"] = self._shuffle_shape()[1]

    def _stream_changed(self, stream: Stream, name: str, value: Any) -> None:
        if name not in WEIGHTS:
            # Not opened again at once, since `remote` and `local` are set one after the other.
            return self._forget("_native", "_shard_table")
        for number, own in enumerate(self._opening.streams):
            if own is stream:
                self._reweigh(number, name, int(value) if name == "choose" else value)

    def _reweigh(self, stream: int | None, name: str, value: float) -> None:
        self._rank.shared().reweigh(self._any_job(), stream, {name: value})

    @cached_property
    def _native(self) -> Dataset:
        """Rust's data set. If an attribute has been set since, it is opened again."""
        options = {name: getattr(self, name) for name in attributes.OF_THE_OPENING}
        self._adopt(self._opening.again(options), self._rank.shared())
        return self._opening.native

    @cached_property
    def _shard_table(self) -> ShardTable:
        return ShardTable(self._opening)

    def _adopt(self, opening: Opening, record: RankRecord) -> None:
        record.count_reading_of(opening.native)
        self._opening = opening
        for stream in opening.streams:
            stream._watch(self)

    def _forget(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)

    def _counting(self) -> Dataset:
        self._rank.shared().count_reading_of(self._native)
        return self._native

    def _order_settings(self) -> OrderSettings:
        return OrderSettings(order_of(self))

    def _job(self) -> Job:
        return self._job_in(self._rank.world()[0])

    def _job_in(self, world: tuple[int, int, int]) -> Job:
        updates = self._rank.shared().updates() if self._opening.has_mixture else None
        return Job(self._native, self._order_settings(), world, updates)

    def _any_job(self) -> Job:
        """For what doesn't depend on the rank's place, which may not be known yet."""
        return self._job_in((0, self.replication or 1, 1))

    def _shuffle_shape(self) -> tuple[int, int]:
        """The run's canonical nodes and shuffle block size, with their defaults worked out."""
        return self._job().shuffle_shape(self._rank.shared().base())

    def _refuse_loss(self) -> None:
        refuse_loss(self._job, lambda: self._rank.shared().next().rewound())

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_loss()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(self._opening, self._rank.inherited)
