import os
import random

import pytest

from tests.notify.office import Office


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """Every receiver here is local, whatever proxy the developer's shell names."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def open_office(tmp_path):
    offices = []
    random.seed(0)  # for the jitter of retries

    def open_office(*names, **settings):
        offices.append(Office(tmp_path / str(len(offices)), *names, **settings))
        return offices[-1]

    yield open_office
    for office in offices:
        office.close()
