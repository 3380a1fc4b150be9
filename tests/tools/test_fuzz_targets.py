import pytest

from tests.support.programs import ROOT
from tools.fuzz import targets


@pytest.mark.parametrize("seed", sorted(ROOT.glob("tools/fuzz/seeds/*/*")), ids=lambda seed: seed.name)
def test_each_target_takes_its_seeds(seed):
    getattr(targets, seed.parent.name)(seed.read_bytes())
