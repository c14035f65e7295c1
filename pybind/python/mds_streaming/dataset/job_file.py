"""A data set's arguments, from a job file that `mds plan` and `mds trace` read too."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from mds_streaming._native import JobFile
from mds_streaming.dataset.mixture import Mixture
from mds_streaming.dataset.rank import PLACE_ARGUMENTS, Rank
from mds_streaming.dataset.stream import Path, Stream
from mds_streaming.dataset.subset import Split

#: A YAML or JSON file, or its contents.
Config = Path | Mapping[str, Any]


def arguments_in(config: Config, overrides: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(config, Mapping):
        job = JobFile.parse(json.dumps(config, default=_plain, ensure_ascii=False))
    else:
        job = JobFile.read(os.fspath(config))
    arguments = _with_subset(json.loads(job.arguments()))
    if "streams" in arguments:
        arguments["streams"] = [_stream(fields) for fields in arguments["streams"]]
    if "mixture" in arguments:
        arguments["mixture"] = Mixture(**arguments["mixture"])
    arguments |= overrides
    if "batch_size" not in overrides:
        _, ranks, _ = Rank({name: overrides.get(name) for name in PLACE_ARGUMENTS}).world()[0]
        arguments["batch_size"] = job.batch_size(ranks, arguments.get("replication") or 1)
    return arguments


def _stream(fields: dict[str, Any]) -> Stream:
    join = [_stream(joined) for joined in fields.get("join", [])]
    arguments: dict[str, Any] = _with_subset({**fields, "join": join})
    return Stream(**arguments)


def _with_subset(arguments: dict[str, Any]) -> dict[str, Any]:
    given = arguments.get("subset")
    if not isinstance(given, dict):
        return arguments
    subset = range(given.get("start", 0), given["stop"]) if "stop" in given else Split(**given)
    return arguments | {"subset": subset}


def _plain(value: Any) -> Any:
    """OmegaConf's containers, and paths."""
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) else os.fspath(value)
