import csv
import io
import random
import shutil
from collections import Counter
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pytest

from sweep.config.compose.shell import compose_job
from sweep.config.task import run_hook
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
        f"```csv\n{CLEAN}```\n",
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


@pytest.mark.parametrize(
    ("ten", "three"), [("10.0", "3.0"), ("1.0E+01", "3.000e+00"), ("\uff11\uff10", "\uff13")]
)
def test_a_whole_number_is_one_class_however_it_is_spelled(ten, three, tmp_path):
    content = f"path,digit,split\na,3,train\nb,{ten},train\nc,{three},val\n"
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


ORDERS = list(permutations(["path", "note", "label"]))


def noted(notes, order=ORDERS[0], suffix=".wav"):
    """A header and a row for each note, as lists of cells."""
    rows = [
        {"path": f"clip{index}{suffix}", "note": note, "label": "ab"[index % 2]}
        for index, note in enumerate(notes)
    ]
    return [list(order), *([row[column] for column in order] for row in rows)]


def typed(rows, delimiter=","):
    return "\n".join(delimiter.join(row) for row in rows)


def cells_of(tmp_path, content):
    file = tmp_path / "manifest.csv"
    file.write_bytes(content.encode())
    return [cells for _, cells in read_table(file, "path").rows]


@pytest.mark.parametrize("suffix", [".mp3", ""])
@pytest.mark.parametrize("order", ORDERS)
def test_a_tsv_with_bare_quotes_reads_whole(order, suffix, tmp_path):
    sentences = ["Hi.", '"Come in, she said.', 'He left," I said.', 'Go away."', '"No," he said.']
    sentences += ['"', '""Twice""']
    for notes in product(sentences, repeat=3):
        rows = noted(notes, order, suffix)
        assert cells_of(tmp_path, typed(rows, "\t")) == rows[1:]


def test_bare_quotes_do_not_join_the_cells_of_a_row(tmp_path):
    content = 'path\tsaid\theard\tlabel\tage\na.wav\t"Go\tNo"\t"x"\t30\n'
    assert cells_of(tmp_path, content) == [["a.wav", '"Go', 'No"', "x", "30"]]


def test_a_sentence_with_the_word_path_is_no_header(tmp_path):
    rows = noted(["By road, path, rail, sea, or air.", "Hi."])
    assert cells_of(tmp_path, typed(rows, "\t")) == rows[1:]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("order", ORDERS)
def test_properly_quoted_cells_read_as_they_were_written(order, delimiter, quoting, tmp_path):
    notes = ['"Come in', '"Hi."', 'a 5" tape', "x,y", '"a" ,b', "two\nlines", "a\n\nb,c,d\n# e"]
    notes += ["like b.wav, but\nlouder", "see\nb.wav", 'says "a"\nand "b"']
    rows, text = noted([note.replace(",", delimiter) for note in notes], order), io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert cells_of(tmp_path, text.getvalue()) == rows[1:]


@pytest.mark.parametrize("closer", ["ok", '5"', 'x, 5"', '5" tape', '"fine"', '"again', '""'])
@pytest.mark.parametrize("delimiter", ",;|")
def test_an_open_quote_is_refused_with_its_row(delimiter, closer, tmp_path):
    places = [(0, 1), (1, 4), (3, 4), (4, 0)]
    for order, suffix, (opens, closes) in product(ORDERS, [".wav", ""], places):
        notes = ["ok"] * 5
        notes[closes], notes[opens] = closer if closes > opens else "ok", '"noisy'
        with pytest.raises(UsageError, match=f"row {opens + 2}: a quote opens"):
            cells_of(tmp_path, typed(noted(notes, order, suffix), delimiter))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('path,label,"note\na.wav,x,5"\nb.wav,y,ok\n', "row 1: a quote opens and runs over"),
        ('path,label,note\na.wav,x,"noisy\nb.wav,y"\n', "row 2: .* other rows, to row 3"),
        ('path,label,note\n"a.wav,x,ok\nb.wav",y,ok\n', "row 2: a quote opens and runs over"),
        ('path,note,label,age\na.wav,"noisy,"x",30\n', "row 2: a quote opens and is not closed"),
        ('"path"\t"label"\n"a.wav"\t"x\n"b.wav"\t"y"\n', "row 2: a quote opens"),
        ('path\tlabel\na.wav\t"x\nb.wav\ty\n', "row 2: a.wav: .* opens a quote"),
        ('path,label\na.wav,"x\n' + "b.wav,y\n" * 20_000, "row 2: a quote opens"),
        ('path,note,label\na.wav,"Go\tx\nb.wav\tNo",y\n', "row 2: a quote opens and runs over"),
        ('label\tnote\tpath\nz\t"Go\tx\nb.wav\tHi\ty\nc.wav\tNo"\ta.wav\n', "row 2: a quote opens"),
        ("path,label\n,(class)\na.wav,x\n", r"row 2: has no path, only '\(class\)'"),
        ("a.wav,x\npath,label\nb.wav,y\n", "row 1: a clip stands above the header"),
        ("path,label,split\na,yes,train\nb,no,train\nc,YES,val\n", "letter case from 'yes'"),
    ],
    ids=lambda value: value[:30],
)
def test_rows_that_would_be_lost_or_misread_are_refused(content, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content, "label", "classification")


def test_quotes_that_take_in_no_other_cell_do_no_harm(tmp_path):
    content = '"My clips\npath,label,note\n# to do,"x\n"a.wav" ,x,"No" he said\nb.wav,y,"c\nd" ,\n'
    assert cells_of(tmp_path, content) == [["a.wav", "x", "No he said"], ["b.wav", "y", "c\nd"]]


@pytest.mark.parametrize("kind", ["classification", "regression"])
@pytest.mark.parametrize(
    "mark",
    ["", "NA", '"NA"', " NA ", "N/A", "n/a", "<NA>", "nan", "null", "\\N", "#N/A", "#NUM!"],
)
def test_a_missing_target_is_refused_with_its_row(mark, kind, tmp_path):
    with pytest.raises(UsageError, match=r"1 row that.*\n  row 3: b.wav: .* a missing value; fill"):
        read(tmp_path, CLEAN.replace("-2", mark), kind=kind)


@pytest.mark.parametrize(
    ("first", "second", "notice"),
    [
        ("yes", "Yes", "'yes' (rows 2, 4) and 'Yes' (rows 3, 5) differ only in letter case"),
        ("été", "E\u0301TE\u0301", "'été' (rows 2, 4) and 'ÉTÉ' (rows 3, 5) differ only"),
        ("some", "None", "'None' (rows 3, 5) is taken for a class"),
        ("+", "-", "'-' (rows 3, 5) is taken for a class"),
    ],
)
def test_doubtful_classes_are_kept_with_a_notice(first, second, notice, tmp_path):
    content = f"path,label\na,{first}\nb,{second}\nc,{first}\nd,{second}\n"
    manifest = read(tmp_path, content, "label", "classification")
    assert len(manifest.classes) == 2
    (given,) = manifest.notices
    assert notice in given


def test_only_a_comment_that_names_a_clip_gets_a_notice(tmp_path):
    assert read(tmp_path, "# by Ann\n" + CLEAN + "# the end\n").notices == []
    (notice,) = read(tmp_path, CLEAN + "# e.wav,3,train\n").notices
    assert "clips behind a # are left out (row 6)" in notice


def test_the_check_before_a_sweep_gives_each_notice_once(tones, capsys):
    pytest.importorskip("transformers")
    data = [f"data.manifest={tones}", "data.target=register", "data.kind=classification"]
    job = compose_job(["+experiment=wav2vec", *data, "data.seed=0,1"])
    run_hook(job, "check")
    assert str(tones) not in capsys.readouterr().err
    tones.write_text(tones.read_text().replace("low", "Low", 1))
    run_hook(job, "check")
    assert capsys.readouterr().err.count("differ only in letter case") == 1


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
