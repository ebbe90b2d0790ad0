import pytest

import anycl
from anycl.array.context import using


@pytest.fixture
def on_numpy():
    with using(anycl.get_device("numpy")):
        yield
