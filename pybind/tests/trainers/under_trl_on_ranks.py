"""GRPO and RLOO on two ranks, and DPO with the ranks filtering together."""

import torch
import torch.distributed as dist
from transformers import TrainerCallback
from trl_common import KINDS, RANK, SCRATCH, both, build, check_same, have_same_weights, losses

listed, ours = both("prompts", [{"prompt": f"w{n} ", "answer": [n]} for n in range(7)])


class SameDraws(TrainerCallback):
    """torch's loader, which TRL uses, draws from the generator that samples the completions."""

    def on_step_begin(self, args, state, control, **_):
        torch.manual_seed(2 * state.global_step + int(RANK))

    def on_train_end(self, *_, **__):
        torch.manual_seed(int(RANK))


def run(method, data, config, out="run", checkpoint=None, **options):
    seen = []

    def reward(prompts, completions, answer, **_):
        assert prompts == [f"w{number} " for (number,) in answer]
        seen.append(prompts)
        return [
            float(len(completion) + sum(map(ord, completion)) % 7) for completion in completions
        ]

    trainer = build(method, data(), data(), out, config, reward_funcs=reward, **options)
    of_steps = losses(trainer, checkpoint)
    dist.barrier()
    return trainer, of_steps, seen


# One group over both ranks; several on each, trained on twice; and generations that steps cut.
SPANNING = {"num_generations": 4, "num_train_epochs": 1}
REUSED = {"num_generations": 2, "num_iterations": 2, "dataloader_num_workers": 1}
CUT = {"num_generations": 4, "steps_per_generation": 2, "gradient_accumulation_steps": 3}
CUT |= {"num_iterations": 2, "num_train_epochs": 2}
for method, config, stops in [
    ("GRPO", SPANNING, [3]),
    ("GRPO", REUSED, [1, 6, 7]),
    ("RLOO", CUT, [1, 5]),
]:
    same = {"callbacks": [SameDraws()]}
    _, expected, their_prompts = run(method, lambda: listed, config, **same)
    trainer, of_steps, prompts = run(method, ours, config, **same)
    assert prompts == their_prompts
    assert trainer.args.dataloader_num_workers == config.get("dataloader_num_workers", 0)
    check_same(of_steps, expected)

    def shuffled():
        return ours(shuffle=True)

    unbroken, expected, _ = run(method, shuffled, config | {"save_steps": 1}, "unbroken")
    assert not have_same_weights(unbroken, trainer)
    for stop in stops:
        resumed, of_steps, _ = run(method, shuffled, config, "run", f"unbroken/checkpoint-{stop}")
        assert of_steps == expected and have_same_weights(resumed, unbroken), (method, stop)

# `where` makes lanes, whose run is one stretch.
where = {"where": "prompt != 'w3 '"}
config = REUSED | {"max_steps": 9}
unbroken, _, prompts = run("GRPO", ours, config | {"save_steps": 5}, "unbroken", **where)
assert all(one == other != "w3 " for one, other in prompts)
assert have_same_weights(
    run("GRPO", ours, config, "run", "unbroken/checkpoint-5", **where)[0], unbroken
)

# Without its completions, as on other ranks, a generation is made again for the same prompts.
(SCRATCH / f"unbroken/checkpoint-5/completions_{RANK}_of_2x2.pt").unlink()
assert run("GRPO", ours, config, "run", "unbroken/checkpoint-5", **where)[2] == prompts[2:]

# Without `max_steps`, its epochs are counted.
*_, prompts = run("GRPO", ours, SPANNING, **where)
assert sorted(own[0] for own in prompts[:6]) == [f"w{n} " for n in range(7) if n != 3]

# The ranks share each global batch out otherwise than accelerate does, but it is the same one.
method, make = KINDS["pairs"]
listed, ours = both("pairs", [make(number) for number in range(16)])
check_same(losses(build(method, ours(), ours())), losses(build(method, listed, listed)))

dist.barrier()
(SCRATCH / f"passed-{RANK}").touch()
