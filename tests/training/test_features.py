import shutil

import numpy as np
import pytest
import torch

from support.lightning_trials import forked
from sweep.errors import UsageError
from sweep.experiments.wav2vec import audio, backbone
from sweep.experiments.wav2vec.features import FeatureCache

pytestmark = pytest.mark.slow


@pytest.fixture
def encoder(tiny_backbone):
    return backbone.find(str(tiny_backbone))


@pytest.fixture
def clips(tones):
    return sorted([*tones.parent.glob("*.wav"), *tones.parent.glob("*.flac")])


@pytest.fixture
def cache(tmp_path):
    return FeatureCache(str(tmp_path / "cache"))


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda:0",
            marks=[
                pytest.mark.gpu,
                pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
            ],
        ),
    ],
)
def test_a_clip_gets_the_features_that_it_would_get_alone(encoder, clips, cache, device):
    model = encoder.load().eval()
    before = torch.get_rng_state()
    features = cache.layer(encoder, clips, 2, device)
    assert torch.equal(torch.get_rng_state(), before)
    for clip, row in zip(clips, features, strict=True):
        sound = torch.from_numpy(audio.normalise(audio.read(clip)))
        alone = model(sound[None], output_hidden_states=True).hidden_states[2][0].mean(0)
        assert np.allclose(row, alone.detach(), atol=1e-5 if device == "cpu" else 1e-2)


def test_very_short_and_very_long_clips_are_encoded(encoder, cache, tmp_path):
    import soundfile

    noise = np.random.default_rng(0).uniform(-1, 1, 31 * 8000)
    soundfile.write(tmp_path / "long.wav", noise, 8000)
    soundfile.write(tmp_path / "short.wav", noise[:3], 8000)
    features = cache.layer(encoder, [tmp_path / "long.wav", tmp_path / "short.wav"], 3)
    assert features.shape == (2, 16)
    assert np.isfinite(features).all()


def test_features_are_keyed_by_the_content_of_clip_and_model(encoder, clips, cache, tmp_path):
    first, second = cache.fill(encoder, clips[:2])
    written = first.stat().st_ino
    moved = backbone.find(str(shutil.copytree(encoder.folder, tmp_path / "moved")))
    renamed = tmp_path / f"renamed{clips[0].suffix}"
    shutil.copy(clips[0], renamed)
    assert cache.fill(moved, [renamed]) == [first]
    assert first.stat().st_ino == written

    shutil.copy(clips[1], renamed)
    assert cache.fill(moved, [renamed]) == [second]

    model = moved.load()
    model.feature_projection.projection.weight.data *= 2
    model.save_pretrained(moved.folder)
    assert not np.allclose(cache.layer(moved, clips[:1], 1), np.load(first)[1])


def test_two_writers_at_once_encode_once(encoder, clips, cache, tmp_path, capfd):
    one, other = forked([lambda: cache.layer(encoder, clips, 1)] * 2, tmp_path)
    assert np.array_equal(one, other)
    assert capfd.readouterr().err.count(" 0/12") == 1


def test_a_cache_that_cannot_be_written_names_the_setting(encoder, clips, tones):
    with pytest.raises(UsageError, match=r"features\.cache=DIR"):
        FeatureCache(str(tones)).fill(encoder, clips)
