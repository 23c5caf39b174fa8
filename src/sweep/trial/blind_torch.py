"""Words the refusal to train with a torch that does not see the GPUs that it was given."""

from importlib.util import find_spec

FIX = (
    "  Install a CUDA or ROCm build of torch that suits the GPUs' driver, or train on the CPU:  "
    "resources.gpus=0"
)


def has_other_gpu_library() -> bool:
    """Say whether a task could train on a GPU without torch, which may only load its data."""
    return any(map(find_spec, ("jax_plugins", "tensorflow", "cupy")))
