"""Programs that were written for upstream, and run unchanged under `mds run`."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from mds_streaming import MDSWriter
from support import ALL, MDS, installed, result_of, start_python

UNDER_MDS = (MDS, "run", "--")


def test_ranks_and_spawned_workers_get_us_with_upstream_installed(numbers, tmp_path):
    script = tmp_path / "train.py"
    code = """
        import json, os, sys
        import streaming
        from streaming.base.dataset import StreamingDataset
        from torch.utils.data import DataLoader

        class Telling(StreamingDataset):
            def __getitem__(self, at):
                return super().__getitem__(at)["id"], streaming.base.Stream.__module__

        if __name__ == "__main__":
            streaming.base.util.clean_stale_shared_memory()
            dataset = Telling(local=sys.argv[1], batch_size=1, shuffle=True)
            loader = DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")
            json.dump(list(loader), open(f"{sys.argv[2]}/rank{os.environ['RANK']}", "w"))
    """
    script.write_text(textwrap.dedent(code))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*UNDER_MDS, *torchrun, *meeting, script, numbers, tmp_path], check=True)
    seen = [it for rank in "01" for it in json.loads((tmp_path / f"rank{rank}").read_text())]
    assert sorted(seen) == [[number, "mds_streaming.dataset.stream"] for number in ALL]


def test_the_alias_is_the_same_modules_and_hides_upstream():
    code = """
        import json, pickle, sys
        import streaming.base.format.mds.encodings as theirs
        import mds_streaming.base.format.mds.encodings as ours
        from importlib.util import find_spec
        from streaming import MDSWriter, __version__
        unpickled = pickle.loads(b"cstreaming.base.format.mds.writer\\nMDSWriter\\n.")
        is_light = not {"torch", "transformers"} & set(sys.modules)
        is_hidden = not find_spec("streaming.text.convert")
        facts = [theirs is ours, unpickled is MDSWriter, is_light, is_hidden]
        print(json.dumps([__version__, *facts, find_spec("support") is not None]))
    """
    assert result_of(start_python(code, launcher=UNDER_MDS)) == ["0.13.0", *[True] * 5]


def test_the_command_takes_the_place_of_mds():
    assert subprocess.run([*UNDER_MDS, "sh", "-c", "exit 7"]).returncode == 7
    done = subprocess.run([*UNDER_MDS, "no-such-program"], capture_output=True, text=True)
    assert (done.returncode, "no-such-program can't be started" in done.stderr) == (1, True)


def test_both_libraries_can_be_in_one_process(numbers):
    # One after the other, since two of upstream's data sets can't be opened at one moment.
    for order in ["streaming, mds_streaming", "mds_streaming, streaming"]:
        code = f"""
            import json, sys, {order}
            both = [it.StreamingDataset(local=sys.argv[1]) for it in [streaming, mds_streaming]]
            print(json.dumps([type(it.streams[0]).__module__ for it in both]))
        """
        modules = result_of(start_python(code, numbers))
        assert modules == ["streaming.base.stream", "mds_streaming.dataset.stream"]


#: Shaped like llm-foundry's text data set, and trained by Composer.
COMPOSER = """
    import inspect, json, logging, sys
    import numpy as np, torch
    from composer import Trainer
    from composer.models import ComposerModel
    from streaming import Stream, StreamingDataset

    class TextDataset(StreamingDataset):
        def __init__(self, max_seq_len, streams=None, local=None, **kwargs):
            known = inspect.signature(StreamingDataset).parameters
            kwargs = {name: value for name, value in kwargs.items() if name in known}
            super().__init__(streams=streams, local=local, **kwargs)
            self.max_seq_len = max_seq_len

        def __getitem__(self, idx):
            tokens = super().__getitem__(idx)["tokens"]
            return torch.from_numpy(tokens[: self.max_seq_len].copy()).to(torch.int64)

        def state_dict(self, num_samples, from_beginning):
            return {**super().state_dict(num_samples, from_beginning), "note": "a subclass's"}

    class Model(ComposerModel):
        def __init__(self):
            super().__init__()
            self.table, self.seen = torch.nn.Embedding(100, 1), []

        def forward(self, batch):
            self.seen += batch[:, 0].tolist()
            return self.table(batch)

        def loss(self, outputs, batch):
            return outputs.square().mean()

    def train(duration, **options):
        torch.manual_seed(0)
        settings = {"batch_size": 5, "shuffle": True, "unknown": 1, "shuffle_block_size": 40}
        dataset = TextDataset(3, streams=[], local=sys.argv[1], **settings)
        model, loader = Model(), torch.utils.data.DataLoader(dataset, 5, num_workers=2)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
        quiet = {"progress_bar": False, "seed": 0, "device": "cpu", "optimizers": optimizer}
        options |= {"model": model, "train_dataloader": loader, "max_duration": duration}
        Trainer(**quiet, **options).fit()
        return model.seen, model.table.weight.flatten().tolist()

    saving = {"save_folder": sys.argv[2], "save_filename": "{batch}.pt", "save_interval": "1ba"}
    whole = train("2ep", **saving)
    resumed = [train("2ep", load_path=f"{sys.argv[2]}/{batch}.pt") for batch in [7, 20, 33]]
    print(json.dumps([StreamingDataset.__module__, whole, resumed]))
"""


@pytest.mark.integration
def test_composer_checkpoints_and_resumes(tmp_path):
    with MDSWriter(
        out=tmp_path / "data", columns={"tokens": "ndarray:int32"}, size_limit=400
    ) as it:
        for number in ALL:
            it.write({"tokens": np.full(4, number, np.int32)})
    variables = {"PYTHONPATH": installed("composer"), "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    arguments = (tmp_path / "data", tmp_path / "saved")
    process = start_python(COMPOSER, *arguments, env=variables, launcher=UNDER_MDS)
    module, (seen, weights), resumed = result_of(process)
    assert module == "mds_streaming.dataset.streaming_dataset" and os.listdir(tmp_path / "saved")
    assert sorted(seen[:100]) == sorted(seen[100:]) == ALL and seen[:100] != seen[100:]
    assert resumed == [[seen[5 * batch :], weights] for batch in [7, 20, 33]]
