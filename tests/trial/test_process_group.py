import os
import socket
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from sweep.trial.process_group import connect_devices, gather_on_first, join_process_group
from sweep.trial.session import CurrentTrial


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_the_group_serves_the_trials_device_and_the_cpu(device):
    listener = socket.create_server(("127.0.0.1", 0))
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo"):
        join_process_group(CurrentTrial(device=device), listener.getsockname(), listener, 30)
        try:
            connect_devices(device)
            for where in (device, "cpu"):
                dist.all_gather(
                    [gathered := torch.zeros(1, device=where)], torch.ones_like(gathered)
                )
                assert gathered.item() == 1
            dist.barrier()
            assert gather_on_first(b"state") == [b"state"]
        finally:
            dist.destroy_process_group()
