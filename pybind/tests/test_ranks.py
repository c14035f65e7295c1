"""Finding one's rank, and sharing an epoch among ranks."""

import json
import subprocess
import sys
import textwrap
from unittest import mock

import pytest

from mds_streaming import PeerCache, StreamingDataset
from mds_streaming.dataset.peers import placed_peers
from mds_streaming.dataset.rank import PLACE_ARGUMENTS
from support import ids, result_of, start_light, start_python, write_numbers


def share(folder, rank, size, per_node, **options):
    place = {"rank": rank, "world_size": size, "ranks_per_node": per_node}
    return StreamingDataset(local=folder, **{"batch_size": 5, "shuffle": True, **place, **options})


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2",
        "LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2",
        "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2"
        " OMPI_MCA_orte_num_nodes=2",
        "SLURM_STEP_ID=0 SLURM_NTASKS=4 SLURM_PROCID=3 SLURM_STEP_TASKS_PER_NODE=2(x2)",
    ],
)
@pytest.mark.filterwarnings("ignore:.*srun")
def test_the_launchers_variables_are_read_late(numbers, monkeypatch, variables):
    dataset = StreamingDataset(local=numbers, batch_size=5, shuffle=True)
    assert len(dataset) == 100
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))
    assert len(dataset) == 25
    assert ids(dataset) == ids(share(numbers, 3, 4, 2))


def test_an_unknown_rank_is_an_error_and_an_unknown_node_a_warning(numbers, monkeypatch):
    dataset = StreamingDataset(local=numbers, batch_size=5, shuffle=True)
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ValueError, match="nothing says which one this is"):
        next(iter(dataset))
    monkeypatch.setenv("RANK", "1")
    with pytest.warns(UserWarning, match="how many of the 4 ranks share a node"):
        assert ids(dataset) == ids(share(numbers, 1, 4, 1))


def each_rank(monkeypatch, counts):
    """Sets Ray Train's variables for nodes with so many ranks. Gives each rank and its node."""
    nodes = [node for node, count in enumerate(counts) for _ in range(count)]
    for rank, node in enumerate(nodes):
        own = {"RANK": rank, "WORLD_SIZE": len(nodes), "LOCAL_WORLD_SIZE": counts[node]}
        for name, value in {**own, "NODE_RANK": node}.items():
            monkeypatch.setenv(name, str(value))
        yield rank, node


@pytest.mark.parametrize("counts", [(2, 4, 2), (1, 3), (4, 4)])
@pytest.mark.parametrize("launcher", ["torchrun", "ray"])
def test_unequal_nodes_give_each_sample_once(tmp_path, monkeypatch, launcher, counts):
    folder, seen = write_numbers(tmp_path / "data", 160), []
    if launcher == "torchrun":
        monkeypatch.setenv("GROUP_WORLD_SIZE", str(len(counts)))
    else:
        ray = mock.Mock()
        bundles = {rank: f"node-{node}" for rank, node in each_rank(monkeypatch, counts)}
        ray.util.placement_group_table.return_value = {"bundles_to_node_id": bundles}
        monkeypatch.setitem(sys.modules, "ray", ray)
    for rank, _ in each_rank(monkeypatch, counts):
        group = (rank, sum(counts)) if launcher == "ray" else None
        with mock.patch("mds_streaming.dataset.rank.process_group", return_value=group):
            seen.append(ids(StreamingDataset(local=folder, batch_size=5, shuffle=True)))
    assert sorted(number for own in seen for number in own) == [*range(160)]
    if counts == (4, 4):
        assert seen == [ids(share(folder, rank, 8, 4)) for rank in range(8)]


def test_unequal_nodes_of_unknown_number_are_refused(numbers, monkeypatch):
    dataset = StreamingDataset(local=numbers, batch_size=5)
    *_, (rank, _) = each_rank(monkeypatch, (2, 4, 2))
    with pytest.raises(ValueError, match=r"2 of the 8 ranks.*GROUP_WORLD_SIZE"):
        len(dataset)
    told = StreamingDataset(local=numbers, batch_size=5, shuffle=True, ranks_per_node=1)
    assert ids(told) == ids(share(numbers, rank, 8, 1))


def test_peers_on_unequal_nodes_know_their_own(monkeypatch):
    monkeypatch.setenv("GROUP_WORLD_SIZE", "2")
    given = dict.fromkeys(PLACE_ARGUMENTS) | {"peer_cache": PeerCache(["a:1", "b:1"], "")}
    assert [placed_peers(given).node for _ in each_rank(monkeypatch, (1, 3))] == [0, 1, 1, 1]


def test_a_slurm_allocation_alone_is_not_distributed(numbers):
    code = "print(len(list(StreamingDataset(local=sys.argv[1], batch_size=1))))"
    assert (
        result_of(start_light(code, numbers, env={"SLURM_NTASKS": "8", "SLURM_PROCID": "0"})) == 100
    )


def test_a_live_process_group_reaches_spawned_workers(numbers, tmp_path):
    code = """
        import json, sys, torch.distributed as dist
        from torch.utils.data import DataLoader
        from mds_streaming import StreamingDataset
        from support import batch_ids
        dataset = StreamingDataset(local=sys.argv[1], batch_size=5, shuffle=True, ranks_per_node=2)
        dist.init_process_group("gloo", f"file://{sys.argv[2]}", None, 2, int(sys.argv[3]))
        loaders = [
            DataLoader(dataset, 5, num_workers=1, multiprocessing_context=method)
            for method in ("fork", "spawn")
        ]
        print(json.dumps([batch_ids(loader) for loader in loaders]))
        dist.barrier()
        dist.destroy_process_group()
    """
    environment = {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        start_python(code, numbers, tmp_path / "meet", rank, env=environment) for rank in (0, 1)
    ]
    for rank, process in enumerate(ranks):
        expected = share(numbers, rank, 2, 2)
        assert result_of(process) == [ids(expected), ids(expected)]


def test_torchrun_ranks_share_a_cache_and_start_no_process_group(numbers, tmp_path):
    script = """
        import json, os, sys, torch
        from mds_streaming import StreamingDataset
        dataset = StreamingDataset(remote=sys.argv[1], local="cache", batch_size=5, shuffle=True)
        loader = torch.utils.data.DataLoader(dataset, 5, num_workers=2)
        seen = [number for batch in loader for number in batch["id"].tolist()]
        assert not torch.distributed.is_initialized() and not torch.cuda.is_initialized()
        json.dump(seen, open(f"rank{os.environ['RANK']}.json", "w"))
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "train.py", numbers]
    subprocess.run(command, cwd=tmp_path, check=True)
    seen = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1)]
    assert seen == [ids(share(numbers, rank, 2, 2)) for rank in (0, 1)]
    assert sorted(seen[0] + seen[1]) == list(range(100))


def test_replicas_get_the_same_samples(numbers):
    seen = [ids(share(numbers, rank, 4, 2, replication=2)) for rank in range(4)]
    assert seen[0] == seen[1] and seen[2] == seen[3]
    assert sorted(seen[0] + seen[2]) == list(range(100))


@pytest.mark.parametrize("count", [1, 5, 23, 101])
@pytest.mark.parametrize(
    ("size", "per_node", "canonical"), [(1, 1, 7), (6, 3, None), (8, 2, 3), (9, 1, 64)]
)
def test_evaluation_gives_every_sample_exactly_once(tmp_path, count, size, per_node, canonical):
    options = {"evaluation": True, "num_canonical_nodes": canonical, "shuffle": count > 64}
    folder = write_numbers(tmp_path, count)
    ranks = [share(folder, rank, size, per_node, **options) for rank in range(size)]
    seen = [ids(dataset) for dataset in ranks]
    assert sorted(number for own in seen for number in own) == list(range(count))
    assert [len(own) for own in seen] == [len(dataset) for dataset in ranks]
    assert max(map(len, seen)) - min(map(len, seen)) <= 1
