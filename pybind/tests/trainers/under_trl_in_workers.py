"""Workers that aren't forked from the trainer get TRL's preparation by pickling."""

import multiprocessing
import os
import sys

from trl_common import KINDS, both, build, losses, text

if __name__ == "__main__":
    # Each worker would import these anew. The server gets only the environment's path.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    trainers = [f"trl.trainer.{name}_trainer" for name in ["sft", "dpo", "reward"]]
    multiprocessing.set_forkserver_preload([*trainers, "transformers.models.llama.modeling_llama"])
    config = {"dataloader_num_workers": 1, "dataloader_multiprocessing_context": "forkserver"}
    short = {"max_steps": 3, "per_device_eval_batch_size": 32}
    # A prompt's last word runs on into the completion, of which TRL warns through its logger.
    merging = ("SFT", lambda n: {"prompt": text(n, 2 + n % 13) + "w1", "completion": "1 w2 "})
    for name, (method, make) in (KINDS | {"merging": merging}).items():
        listed, ours = both(name, [make(number) for number in range(70)])
        own = {"formatting_func": lambda row: f"w5 {row['text']}"} if name == "text" else {}
        expected = losses(build(method, listed, listed, config=short, **own))
        assert losses(build(method, ours(), ours(), config=short | config, **own)) == expected, name
