import gc
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import qqcover

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
gc.set_threshold(200_000)  # Compiling kernels allocates many objects, which are slow to collect.


@pytest.fixture(scope="session")
def reference():
    """Return the directory of the reference values."""
    return Path(__file__).parent / "reference"


@pytest.fixture(scope="session")
def r_models(reference):
    return json.loads((reference / "models.json").read_text())


@pytest.fixture(scope="session")
def r_samples(reference):
    return json.loads((reference / "samples.json").read_text())


@pytest.fixture
def run(tmp_path):
    """Return a function that runs a small study, with its keywords as config keys."""
    directories = (tmp_path / f"out{index}" for index in itertools.count())

    def run_study(out=None, jobs=1, **config):
        default_config = {
            "n": [10],
            "replicates": 1000,
            "distributions": {"normal": {"family": "normal"}},
        }
        return qqcover.run(default_config | config, out=out or next(directories), jobs=jobs)

    return run_study


@pytest.fixture
def command(tmp_path):
    """Return a function that runs the command in a subprocess, in an empty directory."""

    def run_command(*arguments, **options):
        command_line = [sys.executable, "-m", "qqcover", *map(str, arguments)]
        return subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True, **options)

    return run_command
