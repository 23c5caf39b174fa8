"""WAV and FLAC files as an encoder wants them."""

from pathlib import Path

import numpy as np

RATE = 16_000
SHORTEST = 400  # samples that wav2vec2's convolutions need for one frame


def read(path: Path, rate: int = RATE) -> np.ndarray:
    """Read mono samples at this rate."""
    import soundfile
    from scipy.signal import resample_poly

    samples, original = soundfile.read(path, dtype="float32", always_2d=True)
    mono = samples.mean(axis=1)
    return mono if original == rate else resample_poly(mono, rate, original).astype(np.float32)


def normalise(samples: np.ndarray) -> np.ndarray:
    samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
    return np.pad(samples, (0, max(0, SHORTEST - len(samples)))).astype(np.float32)


def fault(path: Path) -> str | None:
    """Say why this clip cannot be used. It is decoded whole: a cut-off file has a good header."""
    import soundfile

    try:
        if not path.is_file():
            return "is a folder" if path.is_dir() else "does not exist"
        samples, _ = soundfile.read(path, dtype="float32")
    except soundfile.LibsndfileError as error:
        return f"is not readable as WAV or FLAC ({error.error_string.strip()})"
    except (OSError, ValueError, TypeError) as error:
        return f"is not readable ({error})"
    if len(samples) == 0:
        return "holds no sound"
    return None if np.isfinite(samples).all() else "holds samples that are not finite"
