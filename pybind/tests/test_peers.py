"""Nodes that read from each other's caches, and peers that fail."""

import hmac
import http.client
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest

from cluster import TOKEN, checked, filler, free_addresses, run_nodes, write_shards
from command import parquet
from mds_streaming import (
    CSVWriter,
    JSONWriter,
    MDSWriter,
    Mixture,
    Pack,
    PeerCache,
    Stream,
    StreamingDataset,
)
from servers import NOWHERE
from servers.web import Handler, Server
from support import MDS, STARTED, result_of, start_light, start_python, wait_until, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore:Shuffle block size", "ignore:.*multi-threaded")

SHARDS, EACH = 32, 50


def write(folder, **options):
    return write_shards(folder, SHARDS, EACH, 2000, **options)


def ids_of(outcomes):
    return [outcome.epochs for outcome in outcomes]


def total(outcomes, figure):
    return sum(outcome.stats[figure] for outcome in outcomes)


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({}, {"num_canonical_nodes": 1}),
        ({"compression": "zstd"}, {"num_canonical_nodes": 2}),
        ({"compression": "zstd", "hashes": ["sha1"]}, {"replication": 4, "validate_hash": "sha1"}),
        ({"hashes": ["xxh64"]}, {"shuffle_algo": "naive"}),
        ({}, {"num_canonical_nodes": 1, "mixture": Mixture({"0": 1})}),
    ],
)
def test_the_remote_sends_each_shard_once(served, tmp_path, written, options):
    size = write(served.root, **written)
    alone = run_nodes(served.url, tmp_path / "alone", 4, has_peers=False, **options)
    assert served.shard_bytes() > 1.9 * size
    served.sent.clear()
    together = run_nodes(served.url, tmp_path / "together", 4, **options)
    assert ids_of(together) == ids_of(alone)
    assert served.shard_bytes() == size
    assert total(together, "peer_hits") == total(alone, "fetches") - SHARDS
    assert total(together, "peer_bytes") > 0 == total(together, "peer_failures")


@pytest.mark.parametrize(
    ("options", "reads_samples"),
    [({"shuffle_algo": "naive"}, True), ({"num_canonical_nodes": 1, "shuffle": False}, False)],
)
def test_data_that_fits_all_nodes_together_is_fetched_once(
    served, tmp_path, mds, options, reads_samples
):
    size = write(served.root)
    limit = size // 2
    outcomes = run_nodes(served.url, tmp_path, 4, epochs=3, cache_limit=limit, **options)
    for epoch in zip(*ids_of(outcomes), strict=True):
        assert sorted(number for own in epoch for number in own) == [*range(SHARDS * EACH)]
    assert served.shard_bytes() == size
    assert (total(outcomes, "peer_hits") == 0) == reads_samples

    flags = "--shuffle --shuffle-algo naive" if reads_samples else "--num-canonical-nodes 1"
    line = f"plan {served.root} --nodes 4 --batch-size 10 --epochs 3 --cache-limit {limit} {flags}"
    forecast = json.loads(mds(f"{line} --json"))["with_peers"]
    assert forecast == {"fetched_bytes": size, "reads_samples": reads_samples}


def test_a_mixture_that_fits_all_nodes_together_is_fetched_once(served, tmp_path):
    size = write(served.root)
    options = {"num_canonical_nodes": 1, "mixture": Mixture({"0": 1}), "epochs": 3}
    # Or it would be fitted to one node's cache.
    options["shuffle_block_size"] = 4_000_000
    expected = run_nodes(served.url, tmp_path / "alone", 4, has_peers=False, **options)
    served.sent.clear()
    outcomes = run_nodes(served.url, tmp_path, 4, cache_limit=size // 2, **options)
    assert ids_of(outcomes) == ids_of(expected) and served.shard_bytes() == size


@pytest.mark.parametrize("canonical_nodes", [1, 2])
def test_a_packed_mixture_is_fetched_once(served, tmp_path, canonical_nodes):
    for first, name in enumerate("ab"):
        columns = {"ids": "ndarray:int32"}
        with MDSWriter(out=served.root / name, columns=columns, size_limit=9000) as writer:
            for number in range(first, 800, 2):
                writer.write({"ids": np.full(30 + number % 40, number, np.int32)})

    def streams(local):
        return [Stream(remote=f"{served.url}/{it}", local=local / it, name=it) for it in "ab"]

    def rows(dataset):
        batches = dataset.batches(pack=Pack(128, column="ids"), steps=60)
        return (batch["input_ids"].tolist() for batch in batches)

    options = {"mixture": Mixture({0: [1, 1]}), "batch_size": 2, "epoch_of": rows}
    options["num_canonical_nodes"] = canonical_nodes
    alone = run_nodes(streams, tmp_path / "alone", 4, has_peers=False, **options)
    together = run_nodes(streams, tmp_path / "together", 4, **options)
    assert ids_of(together) == ids_of(alone) and total(together, "peer_failures") == 0
    shards = len(list(served.root.glob("*/shard.*")))
    # After a stream's epoch, the two canonical nodes trade shards, and each pair fetches its own.
    assert total(together, "fetches") <= canonical_nodes * shards
    assert total(together, "fetches") < 0.6 * total(alone, "fetches")


@pytest.mark.parametrize("is_tight", [False, True])
def test_joined_shards_and_their_samples_come_from_peers(served, tmp_path, is_tight):
    write(served.root / "base")
    columns = {"label": "str"}
    with MDSWriter(out=served.root / "side", columns=columns, size_limit=35_000) as writer:
        for number in range(SHARDS * EACH):
            writer.write({"label": f"{number:500}"})
    size = sum(path.stat().st_size for path in served.root.glob("*/shard.*"))

    def streams(local):
        base, side = (
            {"remote": f"{served.url}/{it}", "local": local / it} for it in ["base", "side"]
        )
        return [Stream(**base, join=[Stream(**side)])]

    def ids(dataset):
        for sample in dataset:
            assert checked([sample]) == [int(sample["label"])]
            yield sample["id"]

    options = {"cache_limit": size * 6 // 10, "epochs": 2} if is_tight else {}
    outcomes = run_nodes(streams, tmp_path, 4, epoch_of=ids, shuffle_algo="naive", **options)
    for epoch in zip(*ids_of(outcomes), strict=True):
        assert sorted(number for own in epoch for number in own) == [*range(SHARDS * EACH)]
    assert total(outcomes, "fetched_bytes") == size and total(outcomes, "peer_failures") == 0
    assert (total(outcomes, "peer_hits") < SHARDS) == is_tight


@pytest.mark.parametrize(
    ("writer", "written"),
    [(JSONWriter, {}), (CSVWriter, {"compression": "gz", "hashes": ["sha1"]})],
)
def test_text_shards_come_from_peers(served, tmp_path, writer, written):
    with writer(out=served.root, columns={"id": "int"}, size_limit=200, **written) as out:
        for number in range(400):
            out.write({"id": number})
    options = {"num_canonical_nodes": 1, "epoch_of": lambda dataset: (it["id"] for it in dataset)}
    outcomes = run_nodes(served.url, tmp_path, 2, **options)
    assert sorted(outcomes[0].epochs[0] + outcomes[1].epochs[0]) == [*range(400)]
    assert set(served.shard_gets().values()) == {1}
    assert total(outcomes, "peer_hits") == len(list(served.root.glob("shard.*")))


def write_corpus(folder, version=0, files=16):
    folder.mkdir(exist_ok=True)
    for file in range(files):
        numbers = range(file * EACH, (file + 1) * EACH)
        rows = [{"id": it, "filler": filler(it + version, 2000)} for it in numbers]
        (folder / f"{file:02}.parquet").write_bytes(parquet(rows, compression="none"))


@pytest.mark.parametrize("limit", [None, 900_000])
def test_a_corpus_that_is_read_in_place_is_converted_once(served, tmp_path, limit):
    write_corpus(served.root)
    options = {"format": "parquet", "shuffle_algo": "naive", "cache_limit": limit}
    outcomes = run_nodes(served.url + "/{00..15}.parquet", tmp_path, 4, epochs=2, **options)
    for epoch in zip(*ids_of(outcomes), strict=True):
        assert sorted(number for own in epoch for number in own) == [*range(16 * EACH)]
    assert total(outcomes, "fetches") == 16 and total(outcomes, "peer_failures") == 0
    assert total(outcomes, "peer_hits") == (0 if limit else 3 * 16)


def test_the_forecast_says_when_peers_save_nothing(served, mds):
    write(served.root)
    assert "next to nothing" in mds(f"plan {served.root} --nodes 4 --batch-size 10")


def test_after_a_resize_nothing_that_a_peer_holds_is_fetched(served, tmp_path):
    write(served.root)
    run_nodes(served.url, tmp_path, 2)
    served.sent.clear()
    outcomes = run_nodes(served.url, tmp_path, 4, num_canonical_nodes=2)
    assert served.shard_bytes() == 0 < total(outcomes, "peer_hits")


@pytest.fixture
def serve():
    """Starts `mds serve` on a folder, and gives its address and its process."""

    def start(folder, *flags):
        (address,) = free_addresses(1)
        command = [MDS, "serve", folder, "--listen", address, *flags]
        options = {
            "env": os.environ | {"MDS_PEER_TOKEN": TOKEN},
            "stderr": subprocess.PIPE,
            "text": True,
        }
        STARTED.append(subprocess.Popen(command, start_new_session=True, **options))
        assert STARTED[-1].stderr.readline().startswith("serving")
        return address, STARTED[-1]

    return start


def with_server(open_served, address, token=TOKEN, **options):
    peers = PeerCache(free_addresses(1), token, servers=[address])
    return open_served(peer_cache=peers, **{"download_timeout": 1, **options})


@pytest.mark.parametrize("hashes", [[], ["xxh64"]])
def test_a_cache_that_outlives_its_job_is_served(served, open_served, serve, tmp_path, hashes):
    write(served.root, hashes=hashes)
    checked(open_served(local=tmp_path / "kept"))
    address, _ = serve(tmp_path / "kept", *([] if hashes else ["--remote", served.url]))
    dataset = with_server(open_served, address, download_timeout=20)
    assert checked(dataset) == [*range(SHARDS * EACH)]
    assert (dataset.stats()["peer_hits"], dataset.stats()["fetches"]) == (SHARDS, 0)


def test_serving_needs_a_token_and_a_way_to_tell_whose_shards_they_are(tmp_path, mds):
    numbers = write_numbers(tmp_path / "numbers", hashes=[])
    line = f"serve {numbers} --listen {free_addresses(1)[0]}"
    assert mds.run(line) == 1 and "MDS_PEER_TOKEN" in mds.told
    assert mds.run(line, MDS_PEER_TOKEN="short") == 1 and "at least 16" in mds.told
    assert mds.run(line, MDS_PEER_TOKEN=TOKEN) == 1 and "--remote" in mds.told


@pytest.mark.parametrize("fault", ["dead", "stopped", "damaged", "other token"])
def test_a_bad_peer_is_tried_once(served, open_served, serve, tmp_path, caplog, fault):
    write(served.root, hashes=["xxh64"])
    shutil.copytree(served.root, tmp_path / "kept")
    if fault == "damaged":
        for path in (tmp_path / "kept").glob("shard.*"):
            path.write_bytes(path.read_bytes()[:-1] + b"?")
    address, process = serve(tmp_path / "kept")
    token = TOKEN[::-1] if fault == "other token" else TOKEN
    dataset = with_server(open_served, address, token, parallel_fetches=1)
    checked([dataset[0]])
    if fault in ("dead", "stopped"):
        process.send_signal(signal.SIGKILL if fault == "dead" else signal.SIGSTOP)
    assert checked(dataset) == [*range(SHARDS * EACH)]
    figures = dataset.stats()
    assert figures["peer_hits"] <= 1 and figures["peer_failures"] <= 2
    assert caplog.text.count("is passed by") == 1 and token not in caplog.text


def test_a_peer_with_an_earlier_version_is_not_believed(served, open_served, serve, tmp_path):
    write(served.root, version=1)
    list(open_served(local=tmp_path / "kept"))
    address, _ = serve(tmp_path / "kept", "--remote", served.url)
    assert len(list(with_server(open_served, address, local=tmp_path / "earlier"))) > 0
    shutil.rmtree(served.root)
    write(served.root)
    dataset = with_server(open_served, address)
    assert checked(dataset) == [*range(SHARDS * EACH)] and dataset.stats()["peer_hits"] == 0


@pytest.mark.parametrize("change", [None, "files", "options", "columns", "unversioned files"])
def test_a_peers_conversions_are_taken_only_if_they_are_of_the_same(
    served, serve, tmp_path, change
):
    write_corpus(served.root, version=int("files" in str(change)), files=2)
    if change == "unversioned files":
        served.RequestHandlerClass = Unversioned
    corpus = {"remote": served.url + "/{00..01}.parquet", "format": "parquet", "batch_size": 1}
    list(StreamingDataset(**corpus, local=tmp_path / "kept"))
    address, _ = serve(tmp_path / "kept", "--remote", corpus["remote"], "--format", "parquet")
    if "files" in str(change):
        write_corpus(served.root, files=2)
    corpus |= {
        "options": {"format_options": {"column": {"id": "int16"}}},
        "columns": {"columns": ["id"]},
    }.get(change, {})
    peers = PeerCache(free_addresses(1), TOKEN, servers=[address])
    dataset = StreamingDataset(
        **corpus,
        local=tmp_path / "new",
        peer_cache=peers,
        download_timeout=20 if change is None else 1,
    )
    expected = list(StreamingDataset(**corpus, local=tmp_path / "alone"))
    assert list(dataset) == expected and dataset.stats()["peer_hits"] == (0 if change else 2)


class Unversioned(Handler):
    def send_head(self, status, headers):
        versions = ["ETag", "Last-Modified"]
        super().send_head(status, {key: it for key, it in headers.items() if key not in versions})


def test_without_hashes_a_copy_of_unknown_origin_is_not_given(served, open_served, serve, tmp_path):
    write_shards(served.root, 2, 200, 2000)
    shutil.copytree(served.root, tmp_path / "copy")
    for path in (tmp_path / "copy").glob("shard.*"):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    address, _ = serve(tmp_path / "copy", "--remote", served.url)
    assert checked(with_server(open_served, address)) == [*range(400)]


def test_a_foreign_program_at_the_port_is_told(served, numbers, caplog):
    peers = PeerCache([served.url.removeprefix("http://")], TOKEN)
    dataset = StreamingDataset(local=numbers, peer_cache=peers)
    wait_until(lambda: dataset.stats() and "another program listens" in caplog.text)


def signed(*parts, token=TOKEN):
    return hmac.new(token.encode(), "\n".join(map(str, parts)).encode(), "sha256").hexdigest()


def authorization(method, path, token=TOKEN, age=0):
    now = int(time.time()) - age
    return f"MDS {now}:7:{signed('request', method, path, now, 7, token=token)}"


class Proving(Handler):
    def send_head(self, status, headers):
        proof = signed("answer", self.headers["Authorization"], headers.get("ETag", ""))
        super().send_head(status, {**headers, "MDS-Proof": proof})


@pytest.mark.parametrize("handler", [Proving, Handler])
def test_a_peer_that_trickles_or_lacks_the_token_is_given_up(
    served, open_served, serve, tmp_path, handler
):
    write(served.root, hashes=["xxh64"])
    address, _ = serve(served.root)
    _, holdings = ask(address, "GET", "/holdings")
    (key,) = json.loads(holdings)
    (tmp_path / "slow/held" / key).mkdir(parents=True)
    (tmp_path / "slow/holdings").write_bytes(holdings)
    for number, path in enumerate(sorted(served.root.glob("shard.*"))):
        (tmp_path / "slow/held" / key / str(number)).symlink_to(path)
    with Server(tmp_path / "slow", handler, rate=5000) as slow:
        dataset = with_server(open_served, slow.url.removeprefix("http://"), parallel_fetches=1)
        assert checked(dataset) == [*range(SHARDS * EACH)]
    assert dataset.stats()["peer_hits"] == 0 and dataset.stats()["peer_failures"] <= 2
    assert any("/held/" in it.path for it in slow.requests) == (handler is Proving)
    assert slow.requests and not any(TOKEN in str(it.headers) for it in slow.requests)


def test_idle_connections_block_nobody(served, serve):
    write_shards(served.root, 1, 1, 10, hashes=["xxh64"])
    address, _ = serve(served.root)
    with ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(address.split(":"), timeout=10))
        assert ask(address, "GET", "/holdings")[0] == 200


def ask(address, method, path, token=TOKEN, **headers):
    connection = http.client.HTTPConnection(address, timeout=10)
    try:
        connection.request(
            method, path, headers={"Authorization": authorization(method, path, token), **headers}
        )
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


def test_only_shards_are_served_and_only_with_the_token(served, serve):
    write(served.root, hashes=["xxh64"])
    address, _ = serve(served.root)
    (key,) = json.loads(ask(address, "GET", "/holdings")[1])
    shard = (served.root / "shard.00003.mds").read_bytes()
    assert ask(address, "GET", f"/held/{key}/3") == (200, shard)
    assert ask(address, "GET", f"/held/{key}/3", Range="bytes=5-9") == (206, shard[5:10])
    for token in ["", TOKEN[:-1], TOKEN + "x"]:
        assert ask(address, "GET", f"/held/{key}/3", token) == (401, b"")
    stale, of_other = authorization("GET", "/holdings", age=1000), authorization("GET", "/")
    for wrong in [f"Bearer {TOKEN}", stale, of_other]:
        assert ask(address, "GET", "/holdings", Authorization=wrong) == (401, b"")
    for method in ["PUT", "DELETE", "POST"]:
        assert ask(address, method, f"/held/{key}/3") == (405, b"")
    for path in ["/", "/index.json", f"/held/{key}/{SHARDS}", f"/held/{key}/../index.json"]:
        assert ask(address, "GET", path) == (404, b"")
    with pytest.raises(ConnectionRefusedError):
        ask(address.replace("127.0.0.1", "127.0.0.2"), "GET", "/holdings")


def test_another_rank_takes_over_even_if_a_forked_child_lives_on(served, open_served, cache):
    write(served.root)
    hosts = free_addresses(1)
    code = """
        import time
        from mds_streaming import PeerCache
        peers = PeerCache([sys.argv[3]], sys.argv[4])
        dataset = StreamingDataset(remote=sys.argv[1], local=sys.argv[2], peer_cache=peers)
        if os.fork():
            print(flush=True)
        time.sleep(100)
    """
    first = start_light(code, served.url, cache, hosts[0], TOKEN)
    first.stdout.readline()
    second = open_served(peer_cache=PeerCache(hosts, TOKEN))
    first.kill()
    first.wait()

    def answers():
        try:
            return ask(hosts[0], "GET", "/holdings")[0] == 200
        except ConnectionError:
            return False

    wait_until(answers)
    del second
    wait_until(lambda: not answers())


def test_nodes_that_each_take_the_other_for_the_owner_do_not_wait(served, tmp_path):
    write(served.root)
    hosts = free_addresses(2)
    code = """
        from cluster import TOKEN, checked
        from mds_streaming import PeerCache
        peers = PeerCache(sys.argv[3:], TOKEN, node=0)
        order = {"batch_size": 1, "num_canonical_nodes": 1, "world_size": 2, "ranks_per_node": 1}
        places = {"remote": sys.argv[1], "local": sys.argv[2], "download_timeout": 1000}
        dataset = StreamingDataset(**places, **order, rank=0, peer_cache=peers)
        print(len(checked(dataset)), flush=True)
        sys.stdin.read()
    """
    served.delay = 0.02
    nodes = [
        start_light(
            code,
            served.url,
            tmp_path / name,
            *own_first,
            env={"MDS_STATE_DIR": str(tmp_path / f"state-{name}")},
            stdin=subprocess.PIPE,
        )
        for name, own_first in [("a", hosts), ("b", hosts[::-1])]
    ]
    assert [int(node.stdout.readline()) for node in nodes] == [SHARDS * EACH // 2] * 2


def test_peers_pass_by_a_proxy(served, serve, cache, monkeypatch):
    write(served.root, hashes=["xxh64"])
    address, _ = serve(served.root)
    monkeypatch.setenv("http_proxy", f"http://{NOWHERE}")
    peers = PeerCache(free_addresses(1), TOKEN, servers=[address])
    dataset = StreamingDataset(streams=[Stream(remote=served.root, local=cache)], peer_cache=peers)
    assert checked([dataset[0]]) == [0] and dataset.stats()["peer_hits"] == 1


def test_the_token_is_in_no_state_and_no_message(numbers):
    peers = PeerCache(free_addresses(1), TOKEN)
    dataset = StreamingDataset(local=numbers, batch_size=1, peer_cache=peers)
    assert TOKEN not in f"{peers} {dataset.state_dict(0, True)} {dataset.prometheus()}"
    assert TOKEN not in repr(vars(dataset))
    assert pickle.loads(pickle.dumps(dataset))[5] == dataset[5]
    for wrong, message in [
        (PeerCache(["no-port"], TOKEN), "HOST:PORT"),
        (PeerCache([TOKEN], TOKEN), "HOST:PORT"),
        (PeerCache(free_addresses(2), TOKEN), "which of 2 hosts"),
        (PeerCache(free_addresses(2), TOKEN, node=2), "no node 2"),
        (PeerCache(peers.hosts, TOKEN[::-1]), "another token"),
        # Refused before anything is sent.
        (PeerCache([*free_addresses(1), "192.0.2.1:9"], TOKEN, node=0), "loopback"),
    ]:
        with pytest.raises(ValueError, match=message) as refusal:
            StreamingDataset(local=numbers, peer_cache=wrong)
        assert TOKEN not in str(refusal.value)


def test_slurms_nodes_are_found(monkeypatch):
    with pytest.raises(ValueError, match="SLURM"):
        PeerCache.from_slurm(7000, TOKEN)
    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu[09-10]")
    monkeypatch.setenv("SLURM_NODEID", "1")
    monkeypatch.setenv("MDS_PEER_TOKEN", TOKEN)
    assert PeerCache.from_slurm(7000) == PeerCache(["gpu09:7000", "gpu10:7000"], TOKEN, 1)


def test_torchs_nodes_are_found_and_their_workers_share(served, tmp_path):
    size = write(served.root)
    code = """
        import json, sys
        import torch.distributed as distributed
        from cluster import checked
        from mds_streaming import PeerCache, StreamingDataLoader, StreamingDataset
        distributed.init_process_group("gloo")
        order = {"batch_size": 10, "num_canonical_nodes": 1, "shuffle": True}
        places = {"remote": sys.argv[1], "local": sys.argv[2]}
        dataset = StreamingDataset(**places, **order, peer_cache=PeerCache.from_torch())
        loader = StreamingDataLoader(dataset, 10, num_workers=2, collate_fn=checked)
        seen = [number for batch in loader for number in batch]
        distributed.barrier()
        print(json.dumps([seen, dataset.stats()["peer_hits"]]))
    """
    host, port = free_addresses(1)[0].split(":")
    group = {"MASTER_ADDR": host, "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    group |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
    own = [{"RANK": str(at), "MDS_STATE_DIR": str(tmp_path / f"state-{at}")} for at in range(2)]
    nodes = [start_python(code, served.url, tmp_path / it["RANK"], env=group | it) for it in own]
    (first, hits), (second, _) = map(result_of, nodes)
    assert sorted(first + second) == [*range(SHARDS * EACH)]
    assert hits == SHARDS // 2 and served.shard_bytes() == size
