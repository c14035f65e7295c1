"""A data set's arguments, from a job file that `mds plan` and `mds trace` read too."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from mds_streaming import transforms
from mds_streaming._native import JobFile
from mds_streaming.dataset.batching import Bucket, Pack, Pad
from mds_streaming.dataset.mixture import Mixture
from mds_streaming.dataset.rank import PLACE_ARGUMENTS, Rank
from mds_streaming.dataset.stream import Path, Stream
from mds_streaming.dataset.subset import Split
from mds_streaming.transforms.chains import AnyTransform

#: A YAML or JSON file, or its contents.
Config = Path | Mapping[str, Any]
#: The transforms that a job file names, by those names.
Functions = Mapping[str, AnyTransform]


class Job(NamedTuple):
    #: Those of `StreamingDataset`.
    arguments: dict[str, Any]
    #: Gives those of `batches`. It loads tokenizers, so it is called only if they are wanted.
    batch_options: Callable[[], dict[str, Any]]
    #: Those of them that no pass may go without.
    needed: list[str]


def read_job(config: Config, functions: Functions, overrides: Mapping[str, Any]) -> Job:
    if isinstance(config, Mapping):
        job = JobFile.parse(json.dumps(config, default=_plain, ensure_ascii=False))
    else:
        job = JobFile.read(os.fspath(config))
    arguments = _with_subset(json.loads(job.arguments()))
    batching = json.loads(job.batch_arguments())
    streams = arguments.get("streams", [])
    _check_functions(functions, _names_in([batching, *streams]))
    if "streams" in arguments:
        arguments["streams"] = [_stream(fields, functions) for fields in streams]
    if "mixture" in arguments:
        arguments["mixture"] = Mixture(**arguments["mixture"])
    arguments |= overrides
    if "batch_size" not in overrides:
        _, ranks, _ = Rank({name: overrides.get(name) for name in PLACE_ARGUMENTS}).world()[0]
        arguments["batch_size"] = job.batch_size(ranks, arguments.get("replication") or 1)
    for_batches = {name: functions[name] for name in _names_in([batching])}
    options = partial(_batch_options, batching, for_batches)
    return Job(arguments, options, job.needed_batch_arguments())


def _names_in(sections: Sequence[Mapping[str, Any]]) -> set[str]:
    chains = [chain for section in sections for _, chain in section.get("transforms", [])]
    return {one for chain in chains for one in chain if isinstance(one, str)}


def _check_functions(functions: Functions, names: set[str]) -> None:
    if not isinstance(functions, Mapping):
        raise TypeError(f"`functions` must map names to functions, but is {functions!r}")
    if missing := sorted(names - set(functions)):
        raise ValueError(
            f"the job file names the function {missing[0]!r}, and never imports code: "
            f"pass it, as in `from_config(..., functions={{{missing[0]!r}: ...}})`"
        )
    if unused := [name for name in functions if name not in names]:
        warnings.warn(f"the job file doesn't name {unused}, so they won't run", stacklevel=4)


def _batch_options(given: Mapping[str, Any], functions: Functions) -> dict[str, Any]:
    options = _with_transforms(given, functions)
    for name, kind in [("pack", Pack), ("bucket", Bucket)]:
        if name in options:
            options[name] = kind(**options[name])
    if "pad" in options:
        options["pad"] = {name: Pad(**fields) for name, fields in options["pad"].items()}
    return options


def _stream(fields: dict[str, Any], functions: Functions) -> Stream:
    join = [_stream(joined, functions) for joined in fields.get("join", [])]
    return Stream(**_with_subset(_with_transforms(fields, functions) | {"join": join}))


def _with_transforms(given: Mapping[str, Any], functions: Functions) -> dict[str, Any]:
    arguments = dict(given)
    if "transforms" in given:
        arguments["transforms"] = {
            (columns[0] if len(columns) == 1 else tuple(columns)): [
                functions[one] if isinstance(one, str) else _transform(*one) for one in chain
            ]
            for columns, chain in given["transforms"]
        }
    return arguments


def _transform(kind: str, arguments: Mapping[str, Any]) -> Any:
    given = dict(arguments)
    if kind == "Chat":
        # These come as JSON text, which keeps the order of their keys.
        given |= {key: json.loads(given[key]) for key in ["tools", "variables"] if key in given}
        if "processor" in given:
            limits = {key: given.pop(key, None) for key in ["min_pixels", "max_pixels"]}
            given["tokenizer"] = transforms.QwenProcessor(given.pop("processor"), **limits)
    elif kind in ["RandomApply", "Views"]:
        given = {key: _with_members(value) for key, value in given.items()}
    try:
        return getattr(transforms, kind)(**given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the job file's `{kind}`: {error}") from error


def _with_members(value: Any) -> Any:
    """An argument of a transform that holds others, with those built."""
    if isinstance(value, list):
        return [_with_members(own) for own in value]
    named = {value: None} if isinstance(value, str) else value
    if isinstance(named, dict) and len(named) == 1:
        ((kind, arguments),) = named.items()
        if kind in transforms.__all__:
            return _transform(kind, arguments or {})
    return value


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
