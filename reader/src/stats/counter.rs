//! What is counted.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Count,
    Nanoseconds,
}

macro_rules! counters {
    ($($variant:ident $name:literal $unit:ident $about:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Counter { $($variant,)* }

        /// Each counter, with its name, its unit and what it means.
        pub(super) const COUNTERS: &[(Counter, &str, Unit, &str)] =
            &[$((Counter::$variant, $name, Unit::$unit, $about),)*];
    };
}

counters! {
    Samples "samples" Count "Samples read",
    Bytes "sample_bytes" Count "Bytes of those samples",
    WaitOrder "wait_order_seconds" Nanoseconds "Readers waited for the shuffle",
    WaitDownload "wait_download_seconds" Nanoseconds "Readers waited for the remote",
    WaitPeer "wait_peer_seconds" Nanoseconds "Readers waited for other nodes",
    WaitShared "wait_shared_cache_seconds" Nanoseconds "Readers waited for the shared cache",
    WaitDecompress "wait_decompress_seconds" Nanoseconds "Readers waited for decompression and hashes",
    WaitDisk "wait_disk_seconds" Nanoseconds "Readers waited for the disk or the page cache",
    WaitOtherRank "wait_other_rank_seconds" Nanoseconds "Readers waited for another rank's fetch",
    WaitBatch "batch_wait_seconds" Nanoseconds "The trainer waited for a native batch",
    WaitDecode "wait_decode_seconds" Nanoseconds "The part of that wait that decoding images caused",
    WaitGpu "gpu_copy_wait_seconds" Nanoseconds "Gathering waited for a copy to the GPU",
    Download "download_seconds" Nanoseconds "Fetching threads spent on the remote",
    Peer "peer_seconds" Nanoseconds "Fetching threads spent on other nodes",
    Shared "shared_cache_seconds" Nanoseconds "Fetching threads spent on the shared cache",
    Decompress "decompress_seconds" Nanoseconds "Fetching threads spent decompressing and hashing",
    Disk "disk_seconds" Nanoseconds "Fetching threads spent on the disk",
    Requests "requests" Count "Requests for shards, or for ranges of them",
    Retries "retries" Count "Requests that were made again",
    Fetches "fetches" Count "Files fetched from the remote",
    FetchedBytes "fetched_bytes" Count "Bytes of those files",
    RangedBytes "ranged_bytes" Count "Bytes that were fetched as ranges, for samples of shards that weren't here",
    Refetches "repeated_fetches" Count "Fetches of a file that this node had fetched before",
    Hits "cache_hits" Count "Shards that were ready when a reader came to them",
    Misses "cache_misses" Count "Shards that a reader had to wait for",
    CompressedHits "compressed_cache_hits" Count "Files made from a compressed one on this node",
    PeerHits "peer_hits" Count "Shards taken from other nodes",
    PeerBytes "peer_bytes" Count "Bytes of those, and of single samples from other nodes",
    PeerFailures "peer_failures" Count "Times that another node failed, and the remote served",
    SharedHits "shared_cache_hits" Count "Files taken from the shared cache",
    Evictions "evictions" Count "Shards that lost a form to make room",
    Transform "transform_seconds" Nanoseconds "Gathering threads spent on transforms",
    Decode "decode_seconds" Nanoseconds "The part of that time that went on decoding and resampling images",
    Skipped "skipped_samples" Count "Bad samples that were left out",
    DroppedByWhere "dropped_by_where" Count "Samples for which `where` didn't hold",
    DroppedByTransform "dropped_by_transforms" Count "Samples for which a generator gave no row",
    Excluded "excluded_samples" Count "Samples that a stream's `exclude` names",
    Overlong "overlong_samples" Count "Samples that were longer than a packed row, and so split, truncated or dropped",
    Tokens "tokens" Count "Tokens in packed or bucketed batches",
    Padding "padding_tokens" Count "Padding in those batches",
    UnbucketedPadding "padding_tokens_without_bucket" Count "Padding that bucketed batches would have had in the plain order",
}

/// Each kind of fetching work, and the wait that it causes.
pub(super) const CAUSES: [(Counter, Counter); 5] = [
    (Counter::Download, Counter::WaitDownload),
    (Counter::Peer, Counter::WaitPeer),
    (Counter::Shared, Counter::WaitShared),
    (Counter::Decompress, Counter::WaitDecompress),
    (Counter::Disk, Counter::WaitDisk),
];

/// Every cause for which readers wait.
pub(super) fn waits_of_readers() -> impl Iterator<Item = Counter> {
    CAUSES.into_iter().map(|(_, wait)| wait).chain([Counter::WaitOrder, Counter::WaitOtherRank])
}
