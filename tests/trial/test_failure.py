import pytest
import torch

from sweep.trial.failure import from_exception


@pytest.mark.parametrize(
    ("error", "full"),
    [
        (torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 4.00 GiB."), True),
        (RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be reported"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), True),
        (RuntimeError("CUDA error: device-side assert triggered"), False),
        (NameError("name 'OutOfMemoryError' is not defined"), False),
    ],
)
def test_a_full_gpu_is_told_from_other_errors(tmp_path, error, full):
    assert from_exception(error, tmp_path).cause.startswith("Out of memory: ") == full
