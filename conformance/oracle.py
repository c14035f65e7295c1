"""Upstream, in a process of its own, answering calls from the tests.

It leaks descriptors and shared memory, so each call runs in a fork, with a fresh TMPDIR and its
own names for shared memory.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from importlib import import_module
from itertools import islice
from multiprocessing.shared_memory import SharedMemory
from operator import attrgetter
from pathlib import Path
from uuid import uuid4


class Refused(Exception):
    """Upstream raised. The message is its traceback."""


class Oracle:
    """`oracle.write(...)` runs this module's `write` against upstream."""

    def __init__(self):
        # With these, numpy's argsort keeps short runs of ties in order, as ours does.
        environment = {**os.environ, "NPY_DISABLE_CPU_FEATURES": "AVX512F AVX512_SKX AVX2"}
        self._process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )

    def __getattr__(self, name):
        def call(*args, **kwargs):
            pickle.dump((name, args, kwargs), self._process.stdin)
            self._process.stdin.flush()
            has_raised, result = pickle.load(self._process.stdout)
            assert has_raised is not None, result
            if has_raised:
                raise Refused(result)
            return result

        return call

    def close(self):
        self._process.communicate(timeout=30)


def call(path, *args, **kwargs):
    """Calls any function below `streaming`, such as `base.util.merge_index`."""
    return attrgetter(path)(streaming)(*args, **kwargs)


def hook(name, *args):
    return getattr(import_module("hooks"), name)(streaming, *args)


def items(path, **options):
    """All that a data set of any class yields."""
    return list(call(path, **options))


def work(method, streams, options, shape, epoch, sample):
    dataset, world = _open(streams, options), streaming.base.world.World(*shape, 0)
    dataset._set_shuffle_block_size(world)
    return streaming.base.batching.generate_work(method, dataset, world, epoch, sample)


def write(out, samples, kind="MDSWriter", **options):
    with getattr(streaming, kind)(out=str(out), **options) as writer:
        for sample in samples:
            writer.write(sample)


def read(**options):
    return list(streaming.StreamingDataset(batch_size=1, **options))


def decompress(algorithm, data):
    return streaming.base.compression.decompress(algorithm, data)


def names():
    base = streaming.base
    return {
        "encodings": base.format.mds.encodings.get_mds_encodings(),
        "compressions": base.compression.get_compressions(),
        "hashes": base.hashing.get_hashes(),
    }


def _open(streams, options):
    streams = [streaming.Stream(**stream) for stream in streams]
    return streaming.StreamingDataset(streams=streams, **options)


def shares(streams, options):
    return [(stream.choose, stream.proportion) for stream in _open(streams, options).streams]


def plan(streams, options, nodes, ranks_per_node, workers, epoch, state=None):
    """The ids of each worker of each rank."""
    # The constructor would apply the replication to this process's own world, of one rank.
    dataset = _open(streams, {**options, "replication": None})
    worlds = [
        streaming.base.world.World(nodes, ranks_per_node, workers, rank * workers)
        for rank in range(nodes * ranks_per_node)
    ]
    if options.get("replication"):
        worlds = [world.replicate(options["replication"]) for world in worlds]
    if state:
        dataset.load_state_dict(state)
    start = dataset._resume(worlds[0], 0 if state else epoch)
    work = streaming.base.batching.generate_work(
        dataset.batching_method, dataset, worlds[0], *start
    )
    return [
        [ids[ids >= 0].tolist() for ids in work[world.node, world.rank_of_node]] for world in worlds
    ]


def train(streams, options, workers, state=None, batches=None, epochs=1):
    """The ids that a real loader yields, and its state afterwards."""
    dataset = _open(streams, options)
    loader = streaming.StreamingDataLoader(
        dataset, batch_size=options["batch_size"], num_workers=workers
    )
    if state:
        loader.load_state_dict(state)
    seen = [batch["id"].tolist() for _ in range(epochs) for batch in islice(loader, batches)]
    return seen, loader.state_dict()


def _answer(request, prefix, reply):
    """Upstream's threads may outlive the call, so nothing that they use is cleaned up in here."""
    # Upstream numbers its blocks across the machine, and fails if two processes pick at once.
    streaming.base.shared.memory.BuiltinSharedMemory = lambda name, *rest: SharedMemory(
        prefix + name, *rest
    )
    name, args, kwargs = request
    try:
        reply.write(pickle.dumps((False, globals()[name](*args, **kwargs))))
    except Exception:
        reply.write(pickle.dumps((True, traceback.format_exc())))
    reply.flush()


def _reply_from_a_fork(request):
    prefix = uuid4().hex[:8]
    with (
        tempfile.TemporaryFile() as reply,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        child = os.fork()
        if child == 0:
            try:
                os.setpgid(0, 0)
                tempfile.tempdir = folder
                _answer(request, prefix, reply)
            finally:
                # Its DataLoader workers end with it.
                os.killpg(os.getpid(), signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        for block in Path("/dev/shm").glob(f"{prefix}*"):
            block.unlink()
        reply.seek(0)
        # A crash fails its own test, and leaves the oracle to the others.
        return reply.read() or pickle.dumps((None, f"upstream crashed, with the status {status}"))


def _serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():
        replies.write(_reply_from_a_fork(pickle.load(sys.stdin.buffer)))
        replies.flush()


if __name__ == "__main__":
    from multiprocessing import resource_tracker

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    import streaming

    assert streaming.__version__ == "0.13.0" and not hasattr(streaming, "_native")
    # The server removes each call's shared memory, and a tracker would report it as leaked.
    resource_tracker.register = resource_tracker.unregister = lambda *_: None
    _serve()
