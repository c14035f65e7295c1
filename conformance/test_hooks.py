"""Upstream's inner hooks and modules, as real code bases use them."""

import random
from importlib import import_module
from pathlib import Path

import pytest

import hooks
import mds_streaming
from mds_streaming.base.batching import batching_methods
from mds_streaming.base.shuffle.py1s import divide_spans
from support import ALL, ids, write_numbers


@pytest.mark.parametrize(
    ("hook", "method"),
    [
        *(("resample_streams", method) for method in batching_methods),
        ("_get_work", "random"),
        ("registered", "random"),
    ],
)
def test_a_programs_own_order_is_upstreams_with_our_cache(oracle, tmp_path, hook, method):
    remotes = [
        write_numbers(tmp_path / name, count, first)
        for name, count, first in [("a", 60, 0), ("b", 45, 60)]
    ]

    def streams(name):
        weighted = zip(remotes, [0.7, 0.3], strict=True)
        return [
            {"remote": remote, "local": f"{remote}-{name}", "proportion": share}
            for remote, share in weighted
        ]

    options = {
        "shuffle": True,
        "shuffle_algo": "py1br",
        "shuffle_block_size": 30,
        "batching_method": method,
    }
    theirs = oracle.hook("train_reordered", hook, streams("theirs"), options)
    try:
        ours = hooks.train_reordered(
            mds_streaming, hook, streams("ours"), options | {"cache_limit": 7000}
        )
    finally:
        batching_methods.pop("sorted", None)
    assert ours == theirs and len(ours) > 40


def test_an_order_with_an_id_that_does_not_exist_is_refused(numbers):
    class Wrong(mds_streaming.StreamingDataset):
        def _get_work(self, epoch, sample_in_epoch):
            return [3, -1, 100]

    with pytest.raises(ValueError, match="the id 100 at place 1, but there are 100"):
        list(Wrong(local=numbers, batch_size=1))
    with pytest.raises(TypeError, match="would skip the `__iter__` or the order"):
        Wrong(local=numbers, batch_size=1).batches()


@pytest.mark.parametrize("hook", ["_decompress_shard_part", "_prepare_shard_part"])
def test_a_stream_may_prepare_each_file_in_its_own_way(oracle, tmp_path, hook):
    remote = write_numbers(tmp_path / "remote", compression="zstd")
    for path in Path(remote).glob("*.zstd"):
        path.write_bytes(path.read_bytes()[::-1])
    samples, found = hooks.read_scrambled(mds_streaming, hook, remote, str(tmp_path / "ours"))
    assert ids(samples) == ALL and not any(found[0]) and all(found[1])
    assert (samples, found) == oracle.hook("read_scrambled", hook, remote, str(tmp_path / "theirs"))


@pytest.mark.parametrize("is_split", [False, True])
def test_a_format_of_a_programs_own_is_written_and_read_alike(oracle, tmp_path, is_split):
    def folders(name):
        return str(tmp_path / name), str(tmp_path / f"{name}-cache")

    ours = hooks.own_format(mds_streaming, is_split, *folders("ours"))
    assert ours == oracle.hook("own_format", is_split, *folders("theirs")) and len(ours[0]) == 40


def test_spans_are_divided_alike(oracle):
    draws = random.Random(0)
    for _ in range(20):
        spans = [(100 * at, 100 * at + draws.randrange(9)) for at in range(draws.randrange(1, 9))]
        arguments = (sum(end - first for first, end in spans), draws.randrange(1, 7))
        assert divide_spans(spans, *arguments) == oracle.call(
            "base.shuffle.py1s.divide_spans", spans, *arguments
        )


@pytest.mark.integration
def test_each_of_upstreams_modules_can_be_imported_with_the_names_that_it_exports():
    root = Path(import_module("streaming").__file__).parent
    for path in (root / "base").rglob("*.py"):
        name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        ours = import_module(f"mds_streaming.{name}")
        theirs = import_module(f"streaming.{name}")
        defined = [
            key
            for key, value in vars(theirs).items()
            if getattr(value, "__module__", None) == theirs.__name__
            and callable(value)
            and key[0] != "_"
        ]
        assert [
            key for key in [*defined, *getattr(theirs, "__all__", [])] if not hasattr(ours, key)
        ] == [], name
