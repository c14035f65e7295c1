"""Ready-made data sets for video. Each also takes `StreamingDataset`'s arguments."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from mds_streaming.dataset.preset import PresetDataset
from mds_streaming.dataset.streaming_dataset import StreamingDataset
from mds_streaming.storage import CloudDownloader

__all__ = ["StreamingInsideWebVid", "StreamingOutsideDTWebVid", "StreamingOutsideGIWebVid"]


class StreamingInsideWebVid(StreamingDataset):
    """WebVid, with each video inside its sample."""


class StreamingOutsideGIWebVid(PresetDataset):
    """WebVid, with each video at its `content_path` below `extra_remote`.

    A video is fetched into `extra_local` when its sample is read, and becomes its `content`.
    """

    def __init__(
        self, *, extra_local: str | None = None, extra_remote: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.extra_local, self.extra_remote = extra_local, extra_remote
        self.download_timeout = self.streams[0].download_timeout or 60
        self._extra_downloader = CloudDownloader.get(extra_remote)

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        sample = super().get_item(sample_id)
        if not (self.extra_local and self.extra_remote):
            return sample
        name = PurePosixPath(sample["content_path"])
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"sample {sample_id}: {str(name)!r} leaves the videos' folder")
        remote, local = (os.path.join(root, name) for root in [self.extra_remote, self.extra_local])
        self._extra_downloader.download(remote, local, self.download_timeout)
        return {**sample, "content": Path(local).read_bytes()}


class StreamingOutsideDTWebVid(StreamingOutsideGIWebVid):
    """The same as `StreamingOutsideGIWebVid`, as it is in effect upstream."""
