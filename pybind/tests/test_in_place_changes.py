"""A corpus that changes gives the samples that it had when it was opened, or an error."""

import shutil

import pytest

from command import lines, parquet
from mds_streaming import StreamingDataset
from support import result_of, start_light


def write(mds, number, base=0, format="parquet", count=10):
    rows = [{"id": 1000 + base + number * 10 + row} for row in range(count)]
    data = parquet(rows, compression="none") if format == "parquet" else lines(rows)
    mds.put(f"bucket/in/{number}.{format}", data)


def numbers(dataset):
    return [sample["id"] - 1000 for sample in dataset]


@pytest.fixture(params=["folder", "s3"])
def open_corpus(request, mds, bucket, cache):
    remote = "s3://bucket/in" if request.param == "s3" else str(mds.folder / "bucket/in")

    def opened(format="parquet", **options):
        options = {"remote": remote, "local": cache, "batch_size": 1, **options}
        return StreamingDataset(format=format, **options)

    opened.remote = remote
    for number in range(3):
        write(mds, number)
    return opened


def test_a_change_during_a_run_is_an_error(mds, open_corpus):
    dataset = open_corpus()
    assert dataset[0]["id"] == 1000
    write(mds, 1, base=100)
    (mds.folder / "bucket/in/2.parquet").unlink()
    with pytest.raises(ValueError, match=r"1.parquet has changed since"):
        dataset[10]
    with pytest.raises(FileNotFoundError, match=r"2.parquet"):
        dataset[20]


def test_a_rewrite_between_runs_is_read_again(mds, open_corpus, cache, caplog):
    assert numbers(open_corpus()) == list(range(30))
    write(mds, 1, base=100)
    dataset = open_corpus()
    assert numbers(dataset) == [*range(10), *range(110, 120), *range(20, 30)]
    assert dataset.stats()["fetches"] == 1 and len(list(cache.glob("*/shard.*"))) == 3
    assert "have changed" in caplog.text


def test_growth_keeps_the_cache_and_a_loss_is_refused(mds, open_corpus):
    before = open_corpus()
    assert numbers(before) == list(range(30))
    state = before.state_dict(5, True)
    write(mds, 3, count=7)
    grown = open_corpus()
    assert numbers(grown) == list(range(37)) and grown.stats()["fetches"] == 1
    del before, grown
    for number in [1, 2]:
        (mds.folder / f"bucket/in/{number}.parquet").unlink()
    with pytest.raises(ValueError, match="Reused local directory"):
        open_corpus()
    with pytest.raises(ValueError, match="samples"):
        open_corpus(local=mds.folder / "fresh").load_state_dict(state)


def test_a_cache_of_another_corpus_is_refused(mds, open_corpus):
    assert numbers(open_corpus()) == list(range(30))
    shutil.copytree(mds.folder / "bucket/in", mds.folder / "bucket/in2")
    for other in ["2", "-mistyped"]:
        with pytest.raises(ValueError, match=r"Reused local directory|no file"):
            open_corpus(remote=open_corpus.remote + other)


def test_a_warm_cache_outlasts_an_outage(mds, bucket, cache, caplog):
    write(mds, 0)
    options = {"remote": "s3://bucket/in", "local": cache, "format": "parquet", "batch_size": 1}
    assert numbers(StreamingDataset(**options)) == list(range(10))
    bucket.fault = lambda _: 500
    assert numbers(StreamingDataset(**options, download_retry=0)) == list(range(10))
    assert "can't be reached" in caplog.text


def test_a_cache_that_nobody_named_follows_the_files(mds):
    for count in [10, 4]:
        write(mds, 0, format="json", count=count)
        dataset = StreamingDataset(local=mds.folder / "bucket/in", format="json", batch_size=1)
        assert numbers(dataset) == list(range(count))


@pytest.mark.parametrize("is_warm", [False, True])
def test_what_differs_from_a_saved_index_is_noticed(mds, open_corpus, cache, caplog, is_warm):
    mds(f"index {open_corpus.remote}")
    if is_warm:
        # A corpus is listed once in a run, and here a closed reader's threads could prolong that.
        earlier_run = """
            places = {"remote": sys.argv[1], "local": sys.argv[2]}
            print(len(list(StreamingDataset(**places, format="parquet", batch_size=1))))
        """
        assert result_of(start_light(earlier_run, open_corpus.remote, cache)) == 30
    write(mds, 3)
    assert numbers(open_corpus()) == list(range(30))
    assert "1 file(s) are not in the index" in caplog.text
    write(mds, 1, count=12)
    with pytest.raises(ValueError, match=r"1.parquet has changed.*mds index"):
        numbers(open_corpus())


def test_a_saved_index_goes_with_a_copy(mds, open_corpus):
    mds("index bucket/in")
    shutil.copytree(mds.folder / "bucket/in", mds.folder / "bucket/in2")
    copy = open_corpus.remote + "2"
    assert numbers(open_corpus(remote=copy)) == list(range(30))
    (mds.folder / "bucket/in2/0.parquet").unlink()
    with pytest.raises(ValueError, match=r"0.parquet is gone"):
        open_corpus(remote=copy)
