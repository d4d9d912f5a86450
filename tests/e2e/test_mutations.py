"""The table in tests/mutations.py still fits the code and the tests."""

import os
import subprocess

from harness.host import CHECKOUT


def test_each_mutation_has_its_text_and_its_test(pytestconfig):
    stubs = pytestconfig.getoption("test_programs") / "python"
    result = subprocess.run([CHECKOUT / "tests/mutations.py", "--check"], text=True,
                            capture_output=True, env={**os.environ, "PYTHONPATH": str(stubs)})
    assert result.returncode == 0, result.stderr
