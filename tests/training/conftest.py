from contextlib import nullcontext

import pytest


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The name of a GPU: once of one that is played on the CPU, and once of a real one."""
    from support.fake_gpu import fake_gpus

    with fake_gpus() if request.param == "fake" else nullcontext():
        yield "cuda:0"


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A randomly initialised wav2vec2 of three layers, each dropped half the time in training."""
    transformers = pytest.importorskip("transformers")
    import torch

    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_kernel=(40, 10),
        conv_stride=(32, 10),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        layerdrop=0.5,
    )
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("backbone")
    transformers.Wav2Vec2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture
def tones(tmp_path):
    """A manifest of twelve tones, in several formats, rates, lengths and numbers of channels."""
    soundfile = pytest.importorskip("soundfile")
    import numpy as np

    rows = ["path,hertz,register,split"]
    for index in range(12):
        hertz, rate = 200 + 150 * index, (8000, 16000, 44100)[index % 3]
        tone = np.sin(2 * np.pi * hertz * np.arange(rate * (index + 4) // 40) / rate) / 2
        name = f"{index}.{'wav' if index % 2 else 'flac'}"
        soundfile.write(tmp_path / name, np.stack([tone] * (1 + index % 2), axis=1), rate)
        register, split = "low" if index < 6 else "high", "val" if index % 3 == 1 else "train"
        rows.append(f"{name},{hertz},{register},{split}")
    (tmp_path / "tones.csv").write_text("\n".join(rows) + "\n")
    return tmp_path / "tones.csv"
