"""A user's code in the pipeline: a subclass's samples, functions, their workers, and a collator."""

import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from mds_streaming import _native
from mds_streaming.concurrency import exiting
from mds_streaming.concurrency.process import WorkerIdentity
from mds_streaming.dataset import hooks
from mds_streaming.dataset.core import DatasetCore
from mds_streaming.dataset.padding import IS_PADDING, collate_with_marks, marked
from mds_streaming.transforms import workers
from mds_streaming.transforms.call import Call, Form, FunctionCall, Named, for_batch, never_skipped
from mds_streaming.transforms.chains import Chain, chains_of, forms_of_inputs
from mds_streaming.transforms.text import Chat

#: The one column of a sample that goes to a `collate_fn` as it is.
_WHOLE = "<sample>"
_IDS = ["sample_id", "stream_id"]


def describe_user_code(
    dataset: DatasetCore, given: Mapping[str, Any], arrays: Collection[str], gpu: int | None
) -> dict[str, Any]:
    """Starts the workers, which must come before Rust's threads, and gives the options for Rust.

    They run until nothing refers to `running_workers`. `arrays` are what is padded, packed or cast.
    """
    exiting.close_gate_at_exit()
    collate = given["collate_fn"]
    last_form = partial(for_batch, set(arrays), collate is None)
    # What the batches' transforms read of a stream's own results must have the form for them.
    forms: dict[str, Form] = {}
    own_last_form = partial(_form_by_name, forms, last_form)
    of_streams = [chains_of(own._transforms, own_last_form) for own in dataset._opening.streams]
    own_chains = [chain for own in of_streams for chain in own]
    chains = chains_of(given["transforms"], last_form, own_chains)
    forms |= forms_of_inputs(chains)
    links = [link for chain in [*own_chains, *chains] for link in chain.links]
    calls: list[Call] = [link for link in links if isinstance(link, FunctionCall)]
    chats = [link for link in links if isinstance(link, Chat)]
    calls += [chat._processor_call for chat in chats if chat._processor_call]
    is_subclassed = not hooks.reads_plainly(dataset)
    if is_subclassed:
        forms = forms | forms_of_inputs(own_chains)
        calls.append(_Samples(dataset, given, forms, last_form, bool(arrays)))
    options: dict[str, Any] = {"source": None}
    if collate is not None:
        options |= {"collate_fn": _Collator(dataset, given, gpu), "gpu": None}

    count, running = _start_workers(dataset, given, calls)

    def native(link: Any) -> _native.Transform:
        if isinstance(link, Chat) and link._processor_call:
            # No recursion, whose cycle would keep the workers alive until a collection.
            return link._calling(running.transform(calls.index(link._processor_call)))
        return running.transform(calls.index(link)) if link in calls else link._native

    def described(chains: Sequence[Chain]) -> list[tuple[list[str], list[_native.Transform]]]:
        return [(chain.columns, list(map(native, chain.links))) for chain in chains]

    options["transforms"] = described(chains)
    options["stream_transforms"] = list(map(described, of_streams))
    if is_subclassed:
        options |= {"source": native(calls[-1]), "columns": None}
    if count:
        threads = given["threads"] or _native.share_of_cores(dataset._rank.world()[0][2])
        # A thread waits while a worker has its sample.
        options["threads"] = threads + count if calls else max(threads, count)
    return options | {"running_workers": running}


def _form_by_name(forms: Mapping[str, Form], otherwise: Form, name: str, value: Any) -> Any:
    return forms.get(name, otherwise)(name, value)


def _start_workers(
    dataset: DatasetCore, given: Mapping[str, Any], calls: Sequence[Call]
) -> tuple[int, workers.NoWorkers]:
    wanted, mode = given["workers"], given["worker_mode"]
    persistent = wanted if isinstance(wanted, workers.Persistent) else workers.Persistent(wanted)
    count, running = persistent.count, persistent.running
    if not isinstance(count, int) or not 0 <= count <= 512:
        raise ValueError(f"`workers` must be from 0 to 512, but is {count!r}")
    check_worker_mode(mode, given["multiprocessing_context"])
    if running and running.is_usable():
        return count, running
    initialize, timeout = given["worker_init_fn"], given["timeout"] or None
    if not count or not (calls or initialize):
        running = workers.NoWorkers(calls)
    elif mode == "thread":
        running = workers.Threads(calls, count, initialize, timeout)
    else:
        each = [
            WorkerIdentity(worker, count, dataset.shuffle_seed, dataset) for worker in range(count)
        ]
        context = given["multiprocessing_context"]
        running = workers.Processes(calls, each, initialize, timeout, context)
    persistent.running = running
    return count, running


def check_worker_mode(mode: str, context: Any) -> None:
    if mode not in ("process", "thread"):
        raise ValueError(f"`worker_mode` must be process or thread, but is {mode!r}")
    if mode == "thread" and context is not None:
        raise ValueError("threads have no `multiprocessing_context`: leave out one of the two")


def _columns_to_pass_over(
    dataset: DatasetCore, columns: Collection[str], inputs: Collection[str]
) -> list[set[str]]:
    """For each stream, the names that a subclass's samples may lack, as its stored ones may.

    One with transforms of its own may lack what only others store. A chain misses its own `inputs`.
    """
    streams = dataset._opening.streams
    stored = [
        {name for name in columns if dataset._native.stream_has_column(number, name)}
        for number in range(len(streams))
    ]
    anywhere = set[str]().union(*stored)
    of_chains = set(inputs) if hooks.has_stream_transforms(dataset) else set()
    return [
        of_chains | (anywhere - own) if stream._transforms else of_chains
        for stream, own in zip(streams, stored, strict=True)
    ]


class _Samples:
    """The first transform, which takes each sample from a subclass."""

    is_generator = False

    def __init__(
        self,
        dataset: DatasetCore,
        given: Mapping[str, Any],
        forms: Mapping[str, Form],
        last_form: Form,
        has_arrays: bool,
    ) -> None:
        self._dataset = dataset
        self._forms = forms
        self._last_form = last_form
        self._packed = given["pack"] and given["pack"].column
        self._columns = None if given["columns"] is None else [*given["columns"], *forms]
        self._may_lack = _columns_to_pass_over(dataset, given["columns"] or [], forms)
        has_collator = given["collate_fn"] is not None
        self._stays_whole = has_collator and not (forms or has_arrays) and self._columns is None
        # Rust adds these to the batch that it collates.
        self._left_out = _IDS if dataset._opening.options["with_ids"] and not has_collator else []

    def __call__(self, values: Named, seed: int, sample_id: int) -> list[Named]:
        sample = self._read(sample_id)
        if self._stays_whole:
            return [[(_WHOLE, sample)]]
        if self._packed and not self._forms and not isinstance(sample, Mapping | tuple):
            sample = {self._packed: sample}
        if not isinstance(sample, Mapping):
            message = (
                f"{type(self._dataset).__name__} gives a {type(sample).__name__}, which has no "
                "columns to transform or to join: give a dictionary, or pass only a `collate_fn`"
            )
            raise never_skipped(TypeError(message))
        missing = [name for name in self._columns or [] if name not in sample]
        may_lack = self._may_lack[self._dataset.id_in_stream(sample_id)[0]] if missing else ()
        if wrong := [name for name in missing if name not in may_lack]:
            raise never_skipped(ValueError(f"there is no column {wrong[0]!r}: {list(sample)}"))
        chosen = sample if self._columns is None else self._columns
        names = [name for name in chosen if name not in self._left_out and name not in missing]
        forms = self._forms
        return [[(name, forms.get(name, self._last_form)(name, sample[name])) for name in names]]

    def _read(self, sample_id: int) -> Any:
        _native.Dataset.count_reads_on_this_thread(False)
        try:
            return self._dataset[sample_id]
        except Exception as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            # A failed download or a damaged shard, which another run wouldn't skip.
            if frame.f_code is DatasetCore.get_item.__code__:
                never_skipped(error)
            raise
        finally:
            _native.Dataset.count_reads_on_this_thread(True)


class _Collator:
    """Calls a `collate_fn`, on the trainer's thread, and uploads the tensors that it gives."""

    def __init__(self, dataset: DatasetCore, given: Mapping[str, Any], gpu: int | None) -> None:
        if not callable(given["collate_fn"]):
            raise TypeError(f"`collate_fn` must be a function, but is {given['collate_fn']!r}")
        if given["tensors"] is not None or given["pinned_buffers"] != 2:
            raise ValueError(
                "a `collate_fn` makes a batch's tensors itself, so `tensors` and `pinned_buffers` "
                "don't apply"
            )
        self._collate: Callable[[list[Any]], Any] = given["collate_fn"]
        # A subclass has had the ids from `get_item`.
        self._ids = _IDS if hooks.reads_plainly(dataset) else []
        self._uploader = None
        if gpu is not None:
            from mds_streaming.dataset.torch_memory import TorchMemory

            self._uploader = _native.Uploader(dataset._native, gpu, TorchMemory)

    def __call__(self, arrays: Mapping[str, Any], rows: list[dict[str, Any]]) -> Any:
        for name in arrays.keys() & self._ids:
            for row, value in zip(rows, arrays[name].tolist(), strict=True):
                row[name] = value
        samples = [row.get(_WHOLE, row) for row in rows]
        try:
            if IS_PADDING in arrays:
                samples = list(map(marked, samples, arrays[IS_PADDING].tolist()))
                batch = collate_with_marks(self._collate, samples)
            else:
                batch = self._collate(samples)
        except StopIteration as error:
            # It would pass for the end of the data.
            raise RuntimeError("`collate_fn` raised StopIteration") from error
        if self._uploader is None:
            return batch
        # Only now, since it needs torch.
        parcel = import_module("mds_streaming.concurrency.parcel").Parcel.of(batch)
        parcel.upload(self._uploader)
        return parcel.open()
