"""TRL's trainers with our mixin, against the same trainers on a `datasets.Dataset`."""

from pathlib import Path

import pytest

from forks import run_ranks, run_script

pytestmark = pytest.mark.integration

SCRIPTS = Path(__file__).parent / "trainers"
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.mark.parametrize("script", ["under_trl.py", "under_trl_in_workers.py"])
def test_losses_equal_trls_own(tmp_path, script):
    run_script(SCRIPTS / script, tmp_path, env=QUIET | {"HF_HOME": str(tmp_path)})


def test_on_two_ranks_groups_and_losses_equal_trls_own_and_a_resume_is_exact(tmp_path):
    run_ranks(SCRIPTS / "under_trl_on_ranks.py", tmp_path, env=QUIET | {"HF_HOME": str(tmp_path)})
    assert len(list(tmp_path.glob("passed-*"))) == 2
