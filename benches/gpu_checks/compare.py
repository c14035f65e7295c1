"""Compares batches on the device with the same batches made on the host."""

from contextlib import nullcontext
from itertools import islice

import torch

from gpu_checks.rig import MIB, rounds
from gpu_checks.task import CheckFailed

#: Each way to take batches: the GPU's work before each read, whether all batches are taken before
#: the first is read, and whether that is on a stream other than the default.
CONSUMERS = {
    "fast": (0, False, False),
    "slow": (0.003, False, False),
    "keeping": (0, True, False),
    "fast, side-stream": (0, False, True),
    "slow, side-stream": (0.003, False, True),
    "keeping, side-stream": (0, True, True),
}

#: Enough for every pinned buffer and every block of the GPU's to be used again.
LEAST_BATCHES = 24
MOST_BATCHES, MOST_BYTES = 400, 256 * MIB


def is_on_host(value):
    """Lists, and the constants of a packed batch, are never uploaded."""
    return isinstance(value, list | int)


def bytes_of(batch):
    return sum(value.nbytes for value in batch.values() if not is_on_host(value))


def first_batches(batches, seconds):
    taken, size = [], 0
    # The clock starts with the first batch, since workers take a while to start.
    for batch, _ in zip(batches, rounds(seconds, LEAST_BATCHES, MOST_BATCHES), strict=False):
        taken.append(batch)
        size += bytes_of(batch)
        if size > MOST_BYTES and len(taken) >= LEAST_BATCHES:
            break
    if len(taken) < LEAST_BATCHES:
        raise CheckFailed(f"only {len(taken)} batches came on the host")
    return taken


def copy_of(rig, batch):
    """Queues a read of each tensor. Waiting for it would hide a wait that the upload lacks."""
    for name, value in batch.items():
        if not is_on_host(value) and value.device != rig.device:
            raise CheckFailed(f"`{name}` is on {value.device}")
    return {name: value if is_on_host(value) else value.clone() for name, value in batch.items()}


def is_same(got, expected):
    if is_on_host(got) or is_on_host(expected):
        return type(got) is type(expected) and got == expected
    return got.dtype == expected.dtype and torch.equal(got.cpu(), expected)


def compare(rig, batches, expected, consumer):
    rig.synchronize()
    if len(batches) != len(expected):
        raise CheckFailed(f"a {consumer} consumer got {len(batches)} of {len(expected)} batches")
    wrong = {}
    for step, (got, right) in enumerate(zip(batches, expected, strict=True)):
        names = got.keys() ^ right.keys() or [n for n in right if not is_same(got[n], right[n])]
        if names:
            wrong[step] = min(names)
    if wrong:
        step = min(wrong)
        raise CheckFailed(
            f"{len(wrong)} of {len(expected)} batches are wrong for a {consumer} consumer, "
            f"first `{wrong[step]}` of batch {step}"
        )


def check_consumers(rig, open_batches, expected):
    """Gives a note on what was compared."""
    # Without streams they are all alike, but for keeping.
    names = list(CONSUMERS) if rig.is_gpu else ["fast", "keeping"]
    for name in names:
        delay, is_keeping, is_aside = CONSUMERS[name]
        # A slow consumer has fallen far behind by then.
        own = expected[:64] if delay else expected
        copies = []
        with rig.side_stream() if is_aside else nullcontext():
            batches = islice(open_batches(), len(own))
            for batch in list(batches) if is_keeping else batches:
                rig.keep_busy(delay)
                copies.append(copy_of(rig, batch))
        del batches
        compare(rig, copies, own, name)
    return f"{len(expected)} batches, {len(names)} consumers"
