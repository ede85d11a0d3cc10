import pytest

from retentia.orchestration.redaction import Secrets, is_credential

CREDENTIALS = """
HF_TOKEN= MY_TOKEN=swordfish POSTGRES_PASSWORD=postgres DB_PASS=hunter PIN_SECRET=1234
OPENAI_API_KEY=test AWS_ACCESS_KEY_ID=minio WANDB_KEY=0a1b2c3d4e5f SERVICE_KEY=made-up-value
apiKey=plain SECRET_KEY_BASE=abc GITHUB_TOKEN_CI=x7Kq91LmZ X=hf_abcdefghijklmnopqrstuvwx
"""
SETTINGS = """
INPUT_KEY=question INPUT_KEY= MAX_TOKENS=12345678 MAX_TOKEN=12345678 EOS_TOKEN=</s>
STOP_TOKEN=END SORT_KEY=col-17 REWARD_KEY=mean_score PASS_AT_K=10 USE_AUTH=true PWD=/home/me
TOKEN_LIMIT=12345678 PASSWORD_FILE=/run/pw KEY=answer SEED=1 DB=pg://me:hunter22@host/db
"""


def hidden(name, value, text=None):
    secrets = Secrets()
    secrets.consider(name, value)
    return secrets.hide(text or f"a {value} b")


@pytest.mark.parametrize(
    "name",
    ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY", "PGPASSWORD", "db_pass_2", "DB_PWD"],
)
def test_a_variable_named_like_a_secret_is_hidden(name):
    assert hidden(name, "s3cr3t.*\\1") == f"a <{name}> b"


@pytest.mark.parametrize(
    "name", ["TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK", "HF_TOKEN_PATH", "HOME"]
)
def test_other_variables_are_left(name):
    assert hidden(name, "/some/value") == "a /some/value b"


def test_a_value_shaped_like_a_secret_is_hidden_under_any_name():
    assert hidden("X", "hf_" + "a" * 30) == "a <X> b"
    assert hidden("DB", "pg://me:hunter22@host/db", "it is hunter22") == "it is <DB>"
    assert Secrets().hide("see https://me:pw@host/x") == "see https://me:<password>@host/x"
    assert (
        Secrets().hide("h://x?a=1&X-Amz-Signature=abcdef012")
        == "h://x?a=1&X-Amz-Signature=<secret>"
    )


def test_a_short_secret_is_hidden_only_as_a_whole_word():
    assert hidden("PASSWORD", "cat", "cat in concatenate") == "<PASSWORD> in concatenate"


@pytest.mark.parametrize(
    "name",
    [
        "key",
        "api_key",
        "apikey",
        "AccountKey",
        "sig",
        "sessionkey",
        "SUBSCRIPTIONKEY",
        "urlsig",
        "monkey",
    ],
)
def test_a_parameter_is_hidden_unless_its_name_merely_ends_like_a_key(name):
    assert ("bananas123" in Secrets().hide(f"h://x?{name}=bananas123")) == (name == "monkey")


@pytest.mark.parametrize("setting", CREDENTIALS.split())
def test_a_value_that_grants_access_is_a_credential(setting):
    assert is_credential(*setting.split("="))


@pytest.mark.parametrize("setting", SETTINGS.split())
def test_a_setting_that_is_named_like_a_credential_is_none(setting):
    assert not is_credential(*setting.split("="))
