"""Gives every Python that has this folder on its path the GPUs of the played NVML.

Ray counts them, torch plays them, NVML lists each that a process opens, and gloo stands for NCCL.
"""

import os
import runpy
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from wrapt import register_post_import_hook

SUPPORT, TOTAL = Path(__file__).parents[1], 80 * 2**30
_for_good = ExitStack()


def _count(module):
    count = len(list(Path(os.environ["FAKE_NVML"]).glob("gpu-*")))
    module.NvidiaGPUAcceleratorManager.get_current_node_num_accelerators = lambda: count


def _play(torch):
    hold = runpy.run_path(str(SUPPORT / "fake_nvml.py"))["hold"]
    fake_gpus = runpy.run_path(str(SUPPORT / "fake_gpu.py"))["fake_gpus"]
    gpus, queued, held, cap = _for_good.enter_context(fake_gpus()), [], set(), [1.0]
    stock_open, stock_empty, stock_join = (
        gpus.open,
        torch.empty,
        torch.distributed.init_process_group,
    )

    def visible():
        return list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")))

    def start():
        while queued:
            queued.pop(0)()

    def open_device(name):
        if not isinstance(name, int) and torch.device(name).type != "cuda":
            return stock_open(name)
        start()
        if (device := stock_open(name)).index not in held:
            held.add(device.index)
            hold(2**29, gpu=visible()[device.index])
        return device

    def empty(*size, **options):
        if options.get("dtype") == torch.uint8 and options.get("device") == "cuda":
            start()
            if size[0] > cap[0] * TOTAL:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
            size = [1]
        return stock_empty(*size, **options)

    def join(backend=None, **options):
        return stock_join("gloo", **options)

    gpus.open, torch.empty, torch.distributed.init_process_group = open_device, empty, join
    played = {
        "device_count": lambda: len(visible()),
        "_lazy_call": lambda call, **seed: seed or queued.append(call),
        "get_device_properties": lambda *_: SimpleNamespace(total_memory=TOTAL),
        "mem_get_info": lambda *_: (TOTAL - 2**30, TOTAL),
        "set_per_process_memory_fraction": lambda share, *_: cap.insert(0, share),
    }
    _for_good.enter_context(mock.patch.multiple(torch.cuda, **played))


os.environ["PYTORCH_DDP_USE_SIDE_STREAM"] = "0"
register_post_import_hook(_count, "ray._private.accelerators.nvidia_gpu")
register_post_import_hook(_play, "torch")
