import os
import subprocess
import sys

LOOP = """
from dammodels.compiled import compiled
from rules.bounds import LIMIT

@compiled()
def limit():
    return LIMIT
"""


def test_a_cached_loop_follows_a_constant_that_changed_in_another_file(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/loop.py").write_text(LOOP)
    program = "from rules.loop import limit; print(limit(), sum(limit.stats.cache_hits.values()))"

    def run(limit):
        (tmp_path / "rules/bounds.py").write_text(f"LIMIT = {limit}")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path, env=environment, text=True)

    assert [run(3), run(3), run(4)] == ["3 0\n", "3 1\n", "4 0\n"]
