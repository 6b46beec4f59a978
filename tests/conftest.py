import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import ccnf_torch
from ccnf_torch.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    os.environ["CCNF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    """The directory of labelled photos in CCNF_TEST_DATA. See docs/development.md."""
    if "CCNF_TEST_DATA" not in os.environ:
        pytest.skip("CCNF_TEST_DATA is not set")
    return Path(os.environ["CCNF_TEST_DATA"])


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where to predict and train, such as cuda")
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")


def pytest_configure(config):
    os.environ["CCNF_TEST_DEVICE"] = config.getoption("--device")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.keywords and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="needs --slow"))


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture
def ccnf(capsys, device):
    """Run the command. Returns its exit status, standard output and standard error."""

    def run_command(subcommand, *arguments):
        device_options = [] if subcommand in ("compare", "info") else ["--device", str(device)]
        capsys.readouterr()
        status = main([subcommand, *map(str, arguments), *device_options])
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def predictor(device):
    return ccnf_torch.load(device=device)
