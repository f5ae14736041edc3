"""After a kill, the patches end recovery where stock does, with the same bytes in every file."""

import pytest

from tests.patches.kills import check_kills


@pytest.mark.parametrize("seed", range(2))
def test_recovery_after_a_kill_equals_stock(new_cluster, extension_prefix, seed):
    check_kills(new_cluster, extension_prefix, seed, kills=3)
