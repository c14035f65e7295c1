"""Eight nodes as processes on loopback, and a remote that sends 100 MB/s to them all."""

import json
import subprocess
import tempfile
from pathlib import Path

from harness import table

SHARDS, EACH, SAMPLE_BYTES = 64, 80, 50_000
FULL_SHUFFLE = {"shuffle_algo": "naive", "epochs": 3}


def run(setup):
    from cluster import run_nodes, write_shards
    from servers.web import Server
    from support import MDS

    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder, "data"), delay=0.03) as remote,
    ):
        size = write_shards(remote.root, SHARDS, EACH, SAMPLE_BYTES, hashes=["xxh64"])
        remote.total_rate = 100e6

        def measure(has_peers, earlier_nodes=0, **options):
            """The remote's bytes as a multiple of the data set, and the slowest node's seconds."""
            with tempfile.TemporaryDirectory() as scratch:
                if earlier_nodes:
                    run_nodes(remote.url, Path(scratch), earlier_nodes, has_peers, **options)
                remote.sent.clear()
                outcomes = run_nodes(remote.url, Path(scratch), 8, has_peers, **options)
            return remote.shard_bytes() / size, max(outcome.seconds for outcome in outcomes)

        def forecast(flags):
            command = [MDS, "plan", remote.root, "--nodes", "8", "--batch-size", "10", "--shuffle"]
            told = json.loads(subprocess.check_output([*command, *flags.split(), "--json"]))
            return f"{told['with_peers']['fetched_bytes'] / size:.2f}"

        def row(name, alone, together, forecast):
            alone = [f"{figure:.2f}" for figure in alone] if alone else ["", ""]
            return [name, alone[0], f"{together[0]:.2f}", forecast, alone[1], f"{together[1]:.2f}"]

        one, resized = {"num_canonical_nodes": 1}, {"num_canonical_nodes": 4, "earlier_nodes": 4}
        quarter = size // 4
        rows = [
            row(
                "one canonical node",
                measure(False, **one),
                measure(True, **one),
                forecast("--num-canonical-nodes 1 --epochs 1"),
            ),
            # Without peers, nearly every sample of this costs a whole shard.
            row(
                "3 full shuffles, room for a quarter",
                None,
                measure(True, cache_limit=quarter, **FULL_SHUFFLE),
                forecast(f"--shuffle-algo naive --epochs 3 --cache-limit {quarter}"),
            ),
            row("from 4 nodes to 8", measure(False, **resized), measure(True, **resized), ""),
        ]
    header = ["", "fetched alone", "with peers", "forecast", "seconds alone", "with peers"]
    table(f"{__doc__} Bytes are multiples of {size / 1e6:.0f} MB.", header, rows)
