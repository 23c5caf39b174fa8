import os
from functools import cache

import pytest

# Whatever a test starts, no AWS client may go looking for an instance's credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@cache
def has_cuda():
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_cuda():
        pytest.skip("needs CUDA")
