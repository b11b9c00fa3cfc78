import os
import subprocess
import sys

import pytest

LOOP = """
from dammodels.compiled import compiled
{statement}

@compiled()
def limit():
    return {expression}
"""


@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("from rules.settings.deep.bounds import LIMIT", "LIMIT"),
        ("from rules.settings.deep import (\n    bounds,\n)", "bounds.LIMIT"),
        ("import rules.indirect as indirect", "indirect.TWICE // 2"),
    ],
)
def test_a_cached_loop_follows_a_constant_that_changed_in_another_package(tmp_path, statement, expression):
    for folder in ("rules/settings/deep", "rules/loops"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "rules/loops/loop.py").write_text(LOOP.format(statement=statement, expression=expression))
    (tmp_path / "rules/indirect.py").write_text("from rules.settings.deep.bounds import LIMIT\nTWICE = 2 * LIMIT")
    program = "from rules.loops.loop import limit; print(limit(), sum(limit.stats.cache_hits.values()))"

    def run(limit):
        (tmp_path / "rules/settings/deep/bounds.py").write_text(f"LIMIT = {limit}")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path, env=environment, text=True)

    assert [run(3), run(3), run(4)] == ["3 0\n", "3 1\n", "4 0\n"]
