"""The names of upstream's shared memory and lock files, for programs that use them too."""

from mds_streaming.storage.remote import DEFAULT_TIMEOUT as DEFAULT_TIMEOUT

BARRIER = "barrier"
CACHE_USAGE = "cache_usage"
EPOCH_DATA = "epoch_data"
EPOCH_SHAPE = "epoch_shape"
LOCALS = "locals"
NEXT_EPOCH = "next_epoch"
RESUME = "resume"
SHARD_ACCESS_TIMES = "shard_access_times"
SHARD_STATES = "shard_states"
SHM_TO_CLEAN = [
    LOCALS,
    BARRIER,
    NEXT_EPOCH,
    CACHE_USAGE,
    SHARD_STATES,
    SHARD_ACCESS_TIMES,
    RESUME,
    EPOCH_SHAPE,
    EPOCH_DATA,
]

BARRIER_FILELOCK = "barrier_filelock"
CACHE_FILELOCK = "cache_filelock"

#: Seconds between two looks at something that is waited for.
TICK = 0.007
