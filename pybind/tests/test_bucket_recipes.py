"""The docs' recipes for diffusion and speech, stopped and resumed on other ranks."""

import pytest

from doc_examples import EXAMPLE, ROOT

#: It follows the recipe, and uses its `options`.
RESUME = """
from itertools import islice
import numpy as np

def run(ranks, batch_size, steps, state=None):
    by_rank, states = [], []
    for rank in range(ranks):
        place = dict(rank=rank, world_size=ranks, ranks_per_node=ranks, num_canonical_nodes=1)
        dataset = StreamingDataset(**DATA, **place, shuffle=True, batch_size=batch_size)
        if state:
            dataset.load_state_dict(state)
        batches = dataset.batches(**options | {"steps": 99})
        by_rank.append(list(islice(batches, steps)))
        states.append(batches.state_dict())
    return list(zip(*by_rank)), states
"""
DIFFUSION = """
DATA = dict(local="captioned", format="image")

def images(step):
    rows = [(batch, at) for batch in step for at in np.flatnonzero(~batch["is_padding"])]
    return {it["path"][at]: (it["image"][at], it["image_box"][at]) for it, at in rows}

whole = run(2, 2, 14)[0]
rest = run(4, 1, 9, run(2, 2, 5)[1])[0]
np.testing.assert_equal(list(map(images, rest)), list(map(images, whole[5:])))
assert len({step[0]["image"].shape[2:] for step in rest}) == 3
"""
SPEECH = """
DATA = dict(local="clips", format="audio")
whole = sum(run(2, 1, 9)[0], ())
rest = sum(run(3, 1, 4, run(2, 1, 3)[1])[0], ())
np.testing.assert_equal(rest, whole[6:])
assert len({len(batch["audio"]) for batch in rest}) > 2
"""


@pytest.mark.parametrize(
    ("word", "check"),
    [("AspectCrop", DIFFUSION), ("soundfile", SPEECH)],
    ids=["diffusion", "speech"],
)
def test_the_recipe_resumes_exactly_on_other_ranks(run_example, word, check):
    examples = EXAMPLE.findall((ROOT / "docs/recipes/vision.md").read_text())
    recipe = next(code for _, code in examples if word in code)
    run_example("python", recipe + RESUME + check)
