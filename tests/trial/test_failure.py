import pytest
import torch

from sweep.trial.failure import from_exception


@pytest.mark.parametrize(
    ("error", "full"),
    [
        (torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 4.00 GiB."), True),
        (RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be reported"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), True),
        (RuntimeError("CUDA driver error: out of memory"), True),
        (RuntimeError("Triton Error [CUDA]: out of memory"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("NCCL error in: a.cpp\nLast error:\nCuda failure 2 'out of memory'"), True),
        (RuntimeError("It failed in TorchScript.\nRuntimeError: CUDA out of memory. Tried"), True),
        (RuntimeError("OutOfMemoryError: as Inductor passes it on"), True),
        (RuntimeError("No executable batch size found, reached zero."), True),
        (RuntimeError("CUDA error: device-side assert triggered"), False),
        (NameError("name 'OutOfMemoryError' is not defined"), False),
    ],
)
def test_a_full_gpu_is_told_from_other_errors(tmp_path, error, full):
    outcome = from_exception(error, tmp_path)
    assert outcome.cause.startswith("Out of memory: ") == outcome.out_of_memory == full


@pytest.mark.parametrize(
    ("text", "faulty"),
    [
        ("uncorrectable ECC error encountered", True),
        ("CUDA-capable device(s) is/are busy or unavailable", True),
        ("an illegal memory access was encountered", False),
    ],
)
def test_a_fault_of_the_gpu_is_told_from_a_kernels(tmp_path, text, faulty):
    assert from_exception(RuntimeError(f"CUDA error: {text}"), tmp_path).device_fault == faulty


def too_much(batch_size=1):
    return torch.empty(2**40, device="cuda")


def in_torchscript():
    unit = torch.jit.CompilationUnit("def fill(x):\n  return x.new_empty([1 << 40])")
    return unit.fill(torch.ones(1, device="cuda"))


def at_every_batch_size():
    utils = pytest.importorskip("accelerate.utils")
    return utils.find_executable_batch_size(too_much, starting_batch_size=1)()


@pytest.mark.gpu
@pytest.mark.parametrize("fill", [too_much, in_torchscript, at_every_batch_size])
def test_a_gpu_that_is_really_full_is_called_so(tmp_path, fill):
    with pytest.raises(RuntimeError) as failure:
        fill()
    assert from_exception(failure.value, tmp_path).cause.startswith("Out of memory: ")
