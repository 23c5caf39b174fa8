import pytest

from sweep.views.table import short_keys, table

LONG = {
    "model.encoder.attention.dropout_probability": 0.123456,
    "model.decoder.attention.dropout_probability": 0.5,
    "trainer.optimizer.scheduler.warmup_steps": 1000,
    "data.path": "d" * 120,
}


@pytest.mark.parametrize("titles", [["loss"], ["validation/" + "long_" * 9 + "f1"] * 3])
def test_it_fits_80_columns_and_loses_no_value(monkeypatch, titles):
    monkeypatch.setenv("COLUMNS", "80")
    lines = table(["trial", "status", *titles], [(["7", "completed", *"1" * len(titles)], LONG)])
    assert max(map(len, lines)) <= 80
    assert "encoder.attention.dropout_probability=0.1235" in "".join(map(str.strip, lines))
    assert "warmup_steps=1000" in "".join(lines)


def test_short_keys_stay_apart():
    keys = ["a.lr", "b.lr", "b.betas.0", "x.y.depth", "lr"]
    assert list(short_keys(keys).values()) == ["a.lr", "b.lr", "betas.0", "depth", "lr"]
