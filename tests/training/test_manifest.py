import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from sweep.errors import UsageError
from sweep.experiments.wav2vec import audio
from sweep.experiments.wav2vec.manifest import EMBEDDED, read_manifest
from sweep.experiments.wav2vec.table import read_table

DIGITS = Path(__file__).parents[3] / "shared/data/digits/manifest.csv"
CLEAN = "path,rate,split\nx/é.wav,1250.5,train\nb.wav,-2,train\nc.wav,0.5,val\nd.wav,,test\n"


def read(tmp_path, content, target="rate", kind="regression", **options):
    file = tmp_path / "manifest.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(file, target, kind, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        "BMI study\n" + CLEAN + "\x1a",
        "sep=;\n" + CLEAN.replace(",", ";").replace("1250.5", "1.250,5").replace("0.5", "0,5"),
        CLEAN.replace("1250.5", '"1,250.5"').replace("-2", "\u22122.0E0"),
        "My clips,,\n,,\n" + CLEAN.replace("\n", ",,\n\n") + "Total,1249,\n",
        CLEAN.replace("path,rate,split", " Path , RATE ,Split").replace("val", "Validation "),
        CLEAN.replace("x/", "x\\"),
    ],
)
def test_a_manifest_means_the_same_however_it_was_saved(content, tmp_path):
    manifest = read(tmp_path, content)
    assert [(clip.path, clip.target) for clip in manifest.train] == [
        (tmp_path / "x/é.wav", 1250.5),
        (tmp_path / "b.wav", -2),
    ]
    assert [(clip.name, clip.target) for clip in manifest.val] == [("c.wav", 0.5)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters_in_each_encoding(encoding, tmp_path):
    words = ["é", "größe", "Ñandú", "œuf", "€5", "“a”", "µs", "±3°", "ÉÈÊ", "x²", "þór", "½", "§1"]
    words += ["数据", "данные", "😀", "łódź", "→", "한국어"] * (encoding != "cp1252")
    rng, file = random.Random(0), tmp_path / "manifest.csv"
    for _ in range(200):
        few = [*rng.sample(words, 2), *["clip"] * rng.choice([0, 50])]
        names = [f"{rng.choice(few)}{index}.wav" for index in range(rng.choice([2, 9, 200]))]
        title = rng.choice([[], [f"=== {few[0]}!!! ==="]])
        file.write_bytes(rng.choice(["\n", "\r\n"]).join([*title, "path", *names]).encode(encoding))
        assert [cells[0] for _, cells in read_table(file, "path").rows] == names


def test_a_class_saved_as_a_decimal_is_the_same_class(tmp_path):
    content = "path,digit,split\na,3,train\nb,10.0,train\nc,3.0,val\n"
    manifest = read(tmp_path, content, "digit", "classification")
    assert manifest.classes == ["10", "3"]
    assert manifest.targets(manifest.val) == [1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"target": "rat"}, "no column rat. Did you mean rate?"),
        (CLEAN, {"kind": "regresion"}, "Did you mean regression?"),
        (CLEAN, {"val_fraction": 2}, "between 0 and 1"),
        (CLEAN.replace("path", "file"), {}, "no header row with a column named path"),
        (CLEAN.replace("split", "rate"), {}, "two columns named rate"),
        (CLEAN.replace("-2", "nan"), {}, "row 3: b.wav: rate 'nan' is not a number"),
        (CLEAN.replace("-2", "-2,5"), {}, "row 3: has more cells"),
        (CLEAN.replace("val", "hold"), {}, "row 4: c.wav: split is 'hold'"),
        (CLEAN.replace("c.wav", "b.wav"), {}, "row 4: b.wav is also trained on (row 3)"),
        (CLEAN, {"kind": "classification"}, "row 4: no training clip has the class '0.5'"),
        ("path;rate\na;1,250\nb;2\nc;3\n", {}, "row 2: a: rate '1,250' is ambiguous"),
        ("path,rate\na,1\nb,1\nc,1\n", {}, "nothing to learn"),
        ("path,rate\n", {}, "0 clips for training"),
        (b"path,rate\n\x81\x8d,1\n", {}, "line 2, is not UTF-8. Save the file as UTF-8"),
        (b"PK\x03\x04", {}, "Save the sheet as CSV"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_cause(content, options, message, tmp_path):
    with pytest.raises(UsageError) as refusal:
        read(tmp_path, content, **options)
    assert message in str(refusal.value)


def test_the_seeded_split_keeps_class_shares_and_ignores_the_order_of_rows(tmp_path):
    rows = [f"{index}.wav,{'a' if index < 40 else 'b'}" for index in range(50)]

    def held_out(rows, seed):
        content = "\n".join(["path,label", *rows])
        manifest = read(tmp_path, content, "label", "classification", seed=seed)
        assert Counter(clip.target for clip in manifest.val) == {"a": 8, "b": 2}
        return {clip.name for clip in manifest.val}

    assert held_out(rows, 0) == held_out(rows[::-1], 0) != held_out(rows, 1)


def test_all_unusable_clips_are_listed_with_their_rows(tones):
    folder = tones.parent
    (folder / "1.wav").unlink()
    (folder / "3.wav").write_text("not sound")
    (folder / "5.wav").write_bytes((folder / "5.wav").read_bytes()[:44])
    (folder / "8.flac").write_bytes((folder / "8.flac").read_bytes()[:-500])
    with pytest.raises(UsageError) as refusal:
        read_manifest(tones, "hertz", "regression", check_audio=True)
    listed = [line.strip() for line in str(refusal.value).splitlines()[1:-1]]
    assert [line.split(" (")[0].replace(f"{folder}/", "") for line in listed] == [
        "row 3: 1.wav does not exist",
        "row 5: 3.wav is not readable as WAV or FLAC",
        "row 7: 5.wav holds no sound",
        "row 10: 8.flac is not readable as WAV or FLAC",
    ]


def test_any_rate_and_channels_give_the_same_pitch(tones):
    for clip in read_manifest(tones, "hertz", "regression").train:
        samples = audio.read(clip.path)
        peak = np.abs(np.fft.rfft(samples)).argmax() * audio.RATE / len(samples)
        assert peak == pytest.approx(clip.target, abs=10)


def test_the_embedded_speech_is_small_and_validates_on_other_voices():
    pytest.importorskip("soundfile")
    manifest = read_manifest(None, "words_per_minute", "regression", check_audio=True)
    voices = [line.split(",")[2] for line in EMBEDDED.read_text().splitlines()]
    train, val = ({voices[c.row - 1] for c in part} for part in (manifest.train, manifest.val))
    assert (len(train), len(val), train & val) == (12, 4, set())
    assert sum(file.stat().st_size for file in EMBEDDED.parent.iterdir()) < 3e6


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_the_synthesis_script_writes_a_usable_manifest(tmp_path):
    pytest.importorskip("soundfile")
    from sweep.experiments.wav2vec.synthesize import synthesize

    synthesize(tmp_path, clips_per_voice=1)
    file = tmp_path / "manifest.csv"
    manifest = read_manifest(file, "words_per_minute", "regression", check_audio=True)
    assert (len(manifest.train), len(manifest.val)) == (12, 4)


@pytest.mark.skipif(not DIGITS.exists(), reason="needs ../shared/data/digits")
def test_the_test_split_of_the_digits_stays_out():
    manifest = read_manifest(DIGITS, "digit", "classification")
    assert (len(manifest.train), len(manifest.val), len(manifest.classes)) == (600, 150, 10)
