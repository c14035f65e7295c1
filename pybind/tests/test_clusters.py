"""Real Spark and Ray on this machine, with tasks that fail after they have written."""

import json
import tempfile

import pytest

from servers import clusters_on_loopback
from support import joined, result_of, start_python, write_numbers

pytestmark = pytest.mark.integration

SPARK = """
    import json, sys
    from decimal import Decimal
    from pyspark import TaskContext
    from pyspark.sql import SparkSession
    from mds_streaming import StreamingDataset
    from mds_streaming.integrations import spark as module
    from mds_streaming.base.converters import dataframe_to_mds

    def doubled(frame, factor):
        return ({"id": int(number) * factor} for number in frame["id"])

    def fail_once(*args, write=module._write_rows):
        folders = list(write(*args))
        assert TaskContext.get().attemptNumber() > 0
        yield from folders

    def convert(name, frame, options, **more):
        options["out"] = f"{sys.argv[1]}/{name}"
        _, remote = dataframe_to_mds(frame, mds_kwargs=options, **more)
        cache = {"remote": remote or None, "local": f"{sys.argv[2]}/{name}"}
        return sorted(repr(sorted(it.items())) for it in StreamingDataset(batch_size=1, **cache))

    builder = SparkSession.builder.master("local[2, 2]")
    spark = builder.config("spark.ui.enabled", "false").getOrCreate()
    rows = [(n, f"é{n}", Decimal("1.50"), [n, 2], bytearray([n]), n / 2 or None) for n in range(2)]
    schema = "id long, name string, price decimal(5,2), ids array<int>, raw binary, half float"
    frame = spark.createDataFrame(rows, schema).repartition(3)
    own = {"udf_iterable": doubled, "udf_kwargs": {"factor": 2}}
    found = [convert("all", frame, {}), convert("own", frame, {"columns": {"id": "int"}}, **own)]
    module._write_rows = fail_once
    signed = spark.range(9, numPartitions=2).selectExpr("cast(-id as short) as id")
    found += [convert("retried", signed, {"columns": {"id": "int"}})]
    again = {"out": f"{sys.argv[1]}/own", "columns": {"id": "int"}}
    try:
        dataframe_to_mds(signed, mds_kwargs=again)
    except FileExistsError:
        dataframe_to_mds(signed, mds_kwargs=again | {"exist_ok": True})
    print(json.dumps(found))
"""


def test_spark_writes_each_row_once(s3_on_moto, tmp_path):
    variables = clusters_on_loopback(tmp_path)
    inferred, own, retried = result_of(start_python(SPARK, s3_on_moto.url, tmp_path, env=variables))
    assert "np.float32(nan)" in inferred[1] and inferred[0] == (
        "[('half', np.float32(0.5)), ('id', np.int64(1)), ('ids', array([1, 2], dtype=int32)), "
        "('name', 'é1'), ('price', Decimal('1.50')), ('raw', b'\\x01')]"
    )
    assert own == ["[('id', 0)]", "[('id', 2)]"]
    assert retried == sorted(f"[('id', {-n})]" for n in range(9))
    stored = s3_on_moto.contents()
    assert json.loads(stored["all/index.json"])["shards"][0]["compression"] == "zstd"
    for folder in ["retried/", "own/"]:
        assert len([name for name in stored if name.startswith(folder)]) == 5
    assert sum(shard["samples"] for shard in json.loads(stored["own/index.json"])["shards"]) == 9


RAY = """
    import json, os, sys
    import numpy as np, ray
    from mds_streaming.ray import MDSDatasink, MDSDatasource

    class DyingOnce(MDSDatasink):
        def write(self, blocks, ctx):
            folder = super().write(blocks, ctx)
            if ctx.task_idx == 1 and not os.path.exists(f"{home}/died"):
                os.mkdir(f"{home}/died")
                os._exit(1)
            return folder

    def row(it):
        n = it["id"]
        return {"id": -n, "odd": None if n % 2 else n, "grid": np.full((2, 3), n, np.uint8)}

    home, scratch = os.environ["HOME"], {"_temp_dir": sys.argv[1], "object_store_memory": 10**8}
    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, **scratch)
    assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    rows = ray.data.range(30, override_num_blocks=3).map(row)
    rows.write_datasink(DyingOnce(f"{home}/out", size_limit=500))
    read = ray.data.read_datasource(MDSDatasource(f"{home}/out"), override_num_blocks=2).take_all()
    with open(f"{home}/read", "w") as file:
        json.dump([it | {"grid": it["grid"].tolist()} for it in read], file)
    try:
        rows.write_datasink(MDSDatasink(f"{home}/out"))
    except FileExistsError:
        os.mkdir(f"{home}/refused")
"""


def test_ray_writes_and_reads_each_row_once(mds):
    variables = clusters_on_loopback(mds.folder)
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        process = start_python(RAY, scratch, env=variables)
        _, errors = process.communicate()
    assert process.returncode == 0 and (mds.folder / "refused").exists(), errors
    rows = [{"id": -n, "odd": None if n % 2 else n, "grid": [[n] * 3] * 2} for n in range(30)]
    assert (mds.folder / "died").exists() and json.loads((mds.folder / "read").read_text()) == rows
    assert json.loads(mds("inspect out --json"))["layouts"][0]["columns"]["grid"] == "ndarray:uint8"
    assert json.loads(mds("cat out").splitlines()[-1]) == rows[-1]
    mds("merge out")
    assert mds.rows() == rows


RAY_TRAIN = """
    import json, os
    import ray
    from ray.cluster_utils import Cluster
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    def train():
        from mds_streaming import StreamingDataset

        dataset = StreamingDataset(local=f"{home}/data", batch_size=5, shuffle=True)
        with open(f"{home}/rank-{os.environ['RANK']}", "w") as file:
            json.dump([os.environ["LOCAL_WORLD_SIZE"], [it["id"] for it in dataset]], file)

    home, small = os.environ["HOME"], {"object_store_memory": 10**8}
    head = {"num_cpus": 1, "include_dashboard": False, **small}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    cluster.add_node(num_cpus=2, node_ip_address="127.0.0.2", **small)
    ray.init(cluster.address, log_to_driver=False)
    place = RunConfig(storage_path=f"{home}/results")
    TorchTrainer(train, scaling_config=ScalingConfig(num_workers=3), run_config=place).fit()
    ray.shutdown()
    cluster.shutdown()
"""


def test_ray_train_on_unequal_nodes_gives_each_sample_once(tmp_path):
    write_numbers(tmp_path / "data", 120)
    variables = clusters_on_loopback(tmp_path)
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "no_proxy": "127.0.0.1,127.0.0.2"}
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        process = start_python(RAY_TRAIN, env=variables | {"RAY_TMPDIR": scratch})
        _, errors = process.communicate()
    assert process.returncode == 0, errors
    sizes, seen = zip(*(json.loads(it.read_text()) for it in tmp_path.glob("rank-*")), strict=True)
    assert sorted(sizes) == ["1", "2", "2"] and sorted(joined(seen)) == list(range(120))
