import json
import random
import string
import zipfile
from types import SimpleNamespace

import pytest

from retentia.orchestration.execution.stage_view import view_of
from retentia.orchestration.redaction import Secrets, is_credential, secrets_in
from retentia.orchestration.spec.document import Document
from retentia.orchestration.spec.files import shipped_specs

TOKEN = "ghp_Zq8Lm2Vx7Rt4Nb9Kc3Wd"
CREDENTIALS = """
HF_TOKEN= MY_TOKEN=swordfish POSTGRES_PASSWORD=postgres DB_PASS=hunter PIN_SECRET=1234
OPENAI_API_KEY=test AWS_ACCESS_KEY_ID=minio WANDB_KEY=0a1b2c3d4e5f SERVICE_KEY=made-up-value
apiKey=plain SECRET_KEY_BASE=abc GITHUB_TOKEN_CI=x7Kq91LmZ X=hf_abcdefghijklmnopqrstuvwx
DB_PW=hunter22 MODEL_KEY=x7Kq91LmZ4tB STORAGE_KEY=wJa1rXUtn/K7MDENG/bPxR9iCY CREDS=me:hunter22
ID_TOKEN=eyJhbGciOiJIUzI1.eyJzdWIiOiIx.x7Kq91LmZ
"""
SETTINGS = """
INPUT_KEY=question INPUT_KEY= MAX_TOKENS=12345678 MAX_TOKEN=12345678 EOS_TOKEN=</s>
STOP_TOKEN=END SORT_KEY=col-17 REWARD_KEY=mean_score PASS_AT_K=10 USE_AUTH=true PWD=/home/me
TOKEN_LIMIT=12345678 PASSWORD_FILE=/run/pw KEY=answer SEED=1 DB=pg://me:hunter22@host/db
key=gsm8k monitor_key=eval/loss DATASET_KEY=mmlu-pro S3_KEY=data/train.csv MODEL_KEY=Qwen/Qwen3-8B
KEY_LAYER=model.layers.12 token=128001 sig=0.00001
"""


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """The secrets of a worker whose stage has these options, this code and this data."""

    def stage(options=None, code="", data="", **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        driver, worker, options = Secrets(), Secrets(), options or {}
        driver.read_spec(options)
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        (folder / "mine.py").write_text(code)
        with zipfile.ZipFile(folder.with_suffix(".xlsx"), "w", zipfile.ZIP_DEFLATED) as book:
            book.writestr("strings.xml", data)
        task = SimpleNamespace(code=["mine" if code else "retentia"], keyed=driver.hide_in(options))
        worker.begin(driver.for_stage(options))
        worker.stage = view_of(task, folder, [folder.with_suffix(".xlsx")])
        return worker

    return stage


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("x", f"use {TOKEN}.", TOKEN),
        ("x", "pg://me:p@ss@host/db", "p@ss"),
        ("x", "https://0a1b2c3d4e5f6a7b@git.test/a", "0a1b2c3d4e5f6a7b"),
        ("x", "https://h/a?b=1&X-Amz-Signature=abcdef", "abcdef"),
        ("x", "https://h/a?sessionkey=bananas123", "bananas123"),
        ("x", "Server=a;AccountKey=bananas;b=c", "bananas"),
        ("x", "host=a password=bananas", "bananas"),
        ("x", "fetch --api-key bananas --all", "bananas"),
        ("x", "Bearer a1.b2.c3d4", "a1.b2.c3d4"),
        ("x", "curl -H 'Authorization: Token x7Kq91LmZ' h", "x7Kq91LmZ"),
        ("x", "X-Api-Key: x7Kq91LmZ", "x7Kq91LmZ"),
        ("x", '{"model": "gpt-2-large", "api_key": "x7Kq91LmZ"}', "x7Kq91LmZ"),
        ("x", "export API_KEY='x7Kq91LmZ'", "x7Kq91LmZ"),
        ("x", "https://h/a#access_token=x7Kq91LmZ", "x7Kq91LmZ"),
        ("x", "https://hooks.chat.test/T0/B0/x7Kq91LmZx7Kq91LmZ4t", "x7Kq91LmZx7Kq91LmZ4t"),
        ("x", "https://h/webhooks/how-to-set-up-a-webhook", None),
        ("x", "Say pg://USER:PASSWORD@HOST, h://a?api_key=YOUR_KEY or --token $HUB_TOKEN", None),
        ("x", 'Answer as {"key": "value-123"}', None),
        ("x", "Remember this passkey: x7Kq91LmZ", None),
        ("x", "https://h/a?sort_key=created_at&page_token=NEXT_PAGE&monkey=bananas123", None),
        ("x", "sorted(words, key=len) in sk-learn-compatible-style", None),
        ("token", " Paris", None),
        ("key_variable", "JUDGE_API_KEY", None),
    ],
)
def test_a_secret_is_found_inside_a_value(name, value, secret):
    assert list(secrets_in(name, value)) == ([secret] if secret else [])


def test_no_shipped_spec_has_a_value_that_is_taken_for_a_secret():
    for file in shipped_specs().values():
        data = Document.read(file).data
        assert Secrets().hide_in(data) == data, file


def test_a_spec_hides_a_word_where_it_is_the_password_and_nowhere_else():
    secrets = Secrets()
    written = {"password": "${vars.word}", "user": "mysql", "auth": "Basic ${vars.b}"}
    variables = {"word": "mysql", "b": "abcd", "db": "mysql"}
    secrets.read_spec({"vars": variables, "with": written})
    resolved = {"password": "mysql", "user": "mysql", "auth": "Basic abcd", "arg": "-p mysql"}
    assert secrets.hide_in({"vars": variables, "with": resolved}) == {
        "vars": {"word": "<password>", "b": "<b>", "db": "mysql"},
        "with": {
            "password": "<password>",
            "user": "mysql",
            "auth": "<auth>",
            "arg": "-p <password>",
        },
    }


def test_a_value_is_called_as_the_flag_before_it_or_the_group_around_it():
    given = {
        "args": ["--user", "me", "--password", "bananas", "--use-token", "--all"],
        "auth": {"user": "me", "value": "x7Kq91LmZ"},
    }
    assert Secrets().hide_in(given) == {
        "args": ["--user", "me", "--password", "<password>", "--use-token", "--all"],
        "auth": {"user": "me", "value": "<auth_value>"},
    }


def test_swept_secrets_keep_their_trials_apart():
    sweep = {"vars.api_key": {"choice": ["one", "two"]}, "vars.secrets": {"hub": 123456}}
    assert Secrets().hide_in(sweep) == {
        "vars.api_key": {"choice": ["<api_key>", "<api_key 2>"]},
        "vars.secrets": {"hub": "<secrets_hub>"},
    }


def test_a_password_that_the_run_does_not_use_changes_no_reply(stage):
    secrets = stage(code="pass", SHOP_PASSWORD="marigold")
    for reply in ("marigold", "pg://me:marigold@h?token=x7Kq91LmZ", TOKEN):
        assert secrets.hide_in_data(reply) == reply
    assert secrets.hide_in_data("marigold", "SHOP_PASSWORD") == "<SHOP_PASSWORD>"
    assert secrets.hide_in_data("SHOP_PASSWORD=marigold") == "SHOP_PASSWORD=<SHOP_PASSWORD>"
    assert secrets.hide("a child says marigold", printed=True) == "a child says <SHOP_PASSWORD>"


@pytest.mark.parametrize(
    "way",
    [
        {"options": {"password": "cat"}},
        {"code": "get('MY_PASSWORD')"},
        {"code": "get(f'{x}_PASSWORD')"},
    ],
)
def test_a_word_that_is_both_a_password_and_data_is_hidden_where_it_stands_as_a_password(
    stage, way
):
    text = "A cat, concatenated: pg://me:cat@h"
    alone, both = (stage(**way, data=data, MY_PASSWORD="cat") for data in ("scatter", "a cat"))
    assert alone.hide_in_data(text).count("<") == 2 and "concatenated" in alone.hide_in_data(text)
    assert both.hide_in_data(text).startswith("A cat, concatenated: pg://me:<")
    assert both.hide_in_data("cat", "answer") == "cat" != both.hide_in_data("cat", "password")


def test_a_message_hides_the_start_of_a_secret_and_what_looks_like_one(stage):
    secrets = stage({"pass": "0a1b2c3d4e5f6a7b8c9d0e"}, data="h://USER:PASSWORD@HOST")
    message = (
        f"found '0a1b2c3d4e5f6a7b8c, {TOKEN}, h://me:pw@a?sig=x7Kq91LmZ, h://USER:PASSWORD@HOST"
    )
    expected = "found '<pass>, <token>, h://me:<password>@a?sig=<sig>, h://USER:PASSWORD@HOST"
    assert secrets.hide(message) == expected


@pytest.mark.parametrize("seed", range(20))
def test_any_text_is_kept_as_data_and_hidden_as_an_option(stage, seed):
    draw = random.Random(seed)
    value = "".join(draw.choices(string.ascii_letters + "01&/\\\"'é.*", k=draw.randint(8, 40)))
    text = f"It is {value} today"
    as_data = stage(code="pass", data=json.dumps(text), SOME_SECRET=value)
    assert as_data.hide_in_data(text) == as_data.hide(text, printed=True) == text
    as_option = stage({"api_key": value})
    for form in (text, json.dumps(text), repr(text)):
        assert "It is <api_key> today" in as_option.hide_in_data(form)


@pytest.mark.parametrize("setting", CREDENTIALS.split())
def test_a_value_that_grants_access_is_a_credential(setting):
    assert is_credential(*setting.split("="))


@pytest.mark.parametrize("setting", SETTINGS.split())
def test_a_setting_that_is_named_like_a_credential_is_none(setting):
    assert not is_credential(*setting.split("="))
