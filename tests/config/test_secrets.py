"""What counts as a secret, and what masking leaves alone."""

import pytest

from sweep.config.compose.build import job_from_dict
from sweep.config.secrets.mask import Mask, mask_of
from sweep.config.secrets.streams import Pieces

SECRET = """api_key apiKey wandb.api_key wandb.key hf_token HF_TOKEN token db.password PGPASSWORD
db_pass client_secret AWS_SECRET_ACCESS_KEY OPENROUTER_KEY secrets.openai auth api_key_2"""
PLAIN = """max_tokens tokenizer tokenizer_name pad_token eos_token repeat_key label_key author
keys monkey first_pass token_file password_length pass_at_k token_dropout secretary PWD"""


@pytest.mark.parametrize("name", SECRET.split() + PLAIN.split())
def test_a_name_says_what_is_secret(name):
    assert Mask().data({name: "Plum_4711"}) == {
        name: "***" if name in SECRET.split() else "Plum_4711"
    }


@pytest.mark.parametrize(
    "form",
    [
        "pg://me:%s@db/x",
        "redis://:%s@db",
        "https://host/a?b=1&token=%s&c=2",
        "+db={user:me,password:%s}",
        "++api_key='%s'",
        "bash -c 'train --lr 1 --api-key %s'",
        '{"Authorization": "Bearer %s"}',
        "host=db password=%s port=1",
    ],
)
def test_a_secret_is_found_inside_a_text(form):
    assert Mask().data([form % "Plum_4711"]) == [form % "***"]
    assert Mask().text(form % "Plum_4711") == form % "***"


def test_a_secret_is_followed_to_its_source(tmp_path):
    (tmp_path / ".env").write_text("export MY_TOKEN=Fourth_4\n")
    config = {"api_key": "${oc.env:A,Second_2}", "url": "a://u:${oc.env:B}@h", "password": "${p}"}
    config |= {"p": "third's\\3", "size": "${oc.env:C}", "task": "t.fit"}
    mask = mask_of(job_from_dict(config, tmp_path), {"A": "First_11", "B": "p@ss w", "C": "large"})
    text = f"First_11 Second_2 {config['p']!r} Fourth_4 p%40ss%20w large"
    assert mask.text(text) == '*** *** "***" *** *** large'


def test_ordinary_values_and_scores_stay(tmp_path):
    config = {"task": "t.fit", "password": "accuracy", "secret": "abc", "db_pass": 123456}
    config |= {"api_key": "resnet50", "net": "a", "space": {"net": ["resnet50", "b"]}}
    job = job_from_dict(config | {"sweep": {"metric": "accuracy"}}, tmp_path)
    mask = mask_of(job, {"A_TOKEN": "1", "A_SECRET": "true"})
    text = "accuracy 0.123456 1 true abc resnet50, bad token: here, http://h:80/a@b"
    assert mask.text(text) == text
    assert mask.text("--secret abc 123456") == "--secret *** ***"
    plain = {"token": ["cls", "mean"], "use_auth_token": True, "hf_token": "${oc.env:X}"}
    assert mask.data(plain) == plain


@pytest.mark.parametrize("before", [0, 2**16 - 4, 2**17])
def test_a_secret_in_pieces_is_masked(before):
    pieces = Pieces(Mask(["Plum_4711"]))
    text = "".join(map(pieces.feed, ["." * before, *"Plum_4711"])) + pieces.feed("", last=True)
    assert text == "." * before + "***"


def test_a_space_and_the_settings_stay_readable(tmp_path):
    space = {"secret": "interval(1, 9)", "token": ["Mean_Pool_2", "b"], "api_key": "Plum_1,Plum_2"}
    config = dict.fromkeys(space, 1) | {"task": "t.fit", "space": space, "searcher": "random"}
    job = job_from_dict(config | {"password": "random"}, tmp_path)
    mask = mask_of(job, {})
    assert mask.data(job.spec) == space | {"api_key": "***,***"}
    assert mask.data(job.raw_settings) == job.raw_settings
    assert mask.data(job.config)["password"] == "***"
