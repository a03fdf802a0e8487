import pytest

from gpuwatch.config.loading import load_settings
from gpuwatch.config.secrets import with_secrets
from gpuwatch.config.values import parse_address, parse_duration
from gpuwatch.errors import UserError

SECRET = "https://hooks.example/T0/B0/s3cr3t"
PLAIN = 'interval = "2s"\n[slack]\nmin_severity = "info"\n[rules.stranded_gpus]\nfor = "1h30m"\nenabled = false\n'


@pytest.fixture
def load(tmp_path):
    def load(content="", flags=None, **environment):
        (tmp_path / "config.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(tmp_path / "config.toml", flags, environment)

    return load


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("90s", 90),
        ("2m", 120),
        ("1h30m", 5400),
        ("1h 30 min", 5400),
        (" 2M ", 120),
        ("45", 45),
        (45, 45),
        ("1.5d", 129600),
    ],
)
def test_durations(value, seconds):
    assert parse_duration(value) == seconds


@pytest.mark.parametrize("value", ["", "m", "-5", "1h30", "2 fortnights", "nan", float("inf"), True, "99999w", "٣s"])
def test_what_is_no_duration(value):
    with pytest.raises(ValueError, match=r"not a duration|longer than"):
        parse_duration(value)


@pytest.mark.parametrize(
    ("value", "address"),
    [("8080", "127.0.0.1:8080"), (":80", "0.0.0.0:80"), ("[::1]:9", "[::1]:9"), (" Box:1 ", "box:1")],
)
def test_addresses(value, address):
    assert str(parse_address(value)) == address


def test_flags_win_over_variables_and_variables_over_the_file(load):
    variables = {"GPUWATCH_INTERVAL": "3", "GPUWATCH_RULES_STRANDED_GPUS_FOR": "5m"}
    assert load(PLAIN, **variables).interval == 3
    settings = load(PLAIN, {"interval": "4s", "listen": None}, **variables)
    assert (settings.interval, settings.rules.stranded_gpus.hold, settings.rules.stranded_gpus.enabled) == (
        4,
        300,
        False,
    )


def test_variables_can_hold_lists_and_tables(load):
    settings = load(GPUWATCH_ACCESS__ALLOWED_HOSTS="a, b", GPUWATCH_SLACK_USERS='{user1000 = "U024BE7LH"}')
    assert (settings.access.allowed_hosts, settings.slack.users) == (("a", "b"), {"user1000": "U024BE7LH"})


def test_reserved_variables_are_not_settings(load):
    assert load(GPUWATCH_IGNORE="1", GPUWATCH_PORT_21400_TCP="tcp://x", GPUWATCH_SERVICE_HOST="x") == load()


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "  \t\n  "),
        PLAIN.replace('"2s"', '" 2S "').replace('"info"', '"Info "').replace("false", '"FALSE "'),
    ],
)
def test_a_file_as_people_really_save_it(load, saved):
    assert load(saved) == load(PLAIN)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("intervl = 5", "intervl: is not a setting; did you mean interval?"),
        ("[rules.stranded_gpu]", "rules.stranded_gpu: is not a setting; did you mean stranded_gpus?"),
        ('[rules.stranded_gpus]\nFor = "2m"', "rules.stranded_gpus.For: is not a setting; did you mean for?"),
        ('[slack]\nlisten = "1"', "slack.listen: is not a setting; it belongs above the first [table]"),
        ("dry_run = true", "dry_run: is not a setting; it belongs in [notify]"),
        ('[rules.stalled_job]\nfor = "soon"', "rules.stalled_job.for: 'soon' is not a duration"),
        ("[rules.stalled_job]\nfor = 2m", 'need quotes, as in for = "2m"'),
        ("[notify]\ndry_run = True", "write true and false in lower case"),
        ("[notify]\ndry_run = 7", "notify.dry_run: must be true or false"),
        ("interval = \u201c5s\u201d", "curly quotes"),
        ('interval = "1m"', "interval: must be between 0.1s and 10s"),
        ("retention = 90", "write days as 90d"),
        ('[[ignore]]\nkind = "starved"', "ignore[1].kind[1]: 'starved' is not known; did you mean starved_gpu?"),
        ('[[ignore]]\nusr = "x"', "did you mean user?"),
        ("[[ignore]]\nuser = 1000", "ignore[1].user[1]: must be text in quotes"),
        ("[[ignore]]", "it would ignore everything"),
        ('[ignore]\nuser = "x"', "with double brackets"),
        ('[slack.users]\nx = "@x"', "needs a Slack member id"),
        ("# caf\xe9".encode("latin-1"), "line 1 is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, content, complaint):
    with pytest.raises(UserError) as error:
        load(content)
    assert complaint in str(error.value)
    assert "config.toml: " in str(error.value)


def test_a_mistake_is_named_with_its_variable_or_flag(load):
    with pytest.raises(UserError, match=r"GPUWATCH_LISTN: is not a setting; did you mean GPUWATCH_LISTEN\?"):
        load(GPUWATCH_LISTN="1")
    with pytest.raises(UserError, match=r"^--listen: listen: 'nowhere' is not an address"):
        load(flags={"listen": "nowhere"})


@pytest.mark.parametrize(
    "content",
    [
        f'[slack]\nwebhook_url = "x{SECRET}"',
        f"[slack]\nwebhook_url = {SECRET}",
        f'[slack]\nwebhook_url = ["{SECRET}"]',
        f'[slack]\nwebhook = "{SECRET}"',
        f'slack = "{SECRET}"',
        f'[slack]\nwebhook_url_file = "{SECRET}"',
        '[access]\ntoken = "s3cr3t two"',
        '[webhook.headers]\nAuthorization = "s3cr3t\\nx"',
    ],
)
def test_no_complaint_repeats_a_secret(load, content):
    with pytest.raises(UserError) as error:
        with_secrets(load(content), {})
    assert "s3cr3t" not in str(error.value)


def test_secrets_come_from_a_file_or_a_credential(load, tmp_path):
    (tmp_path / "slack_webhook_url").write_text(f"\ufeff{SECRET}\r\n")
    from_file = with_secrets(load(f'[slack]\nwebhook_url_file = "{tmp_path}/slack_webhook_url"'), {})
    from_credential = with_secrets(load(), {"CREDENTIALS_DIRECTORY": str(tmp_path)})
    assert [settings.slack.webhook_url.get_secret_value() for settings in (from_file, from_credential)] == [SECRET] * 2
    assert "s3cr3t" not in repr(from_file)


def test_a_variables_secret_wins_over_the_files_path_to_one(load):
    settings = load('[slack]\nwebhook_url_file = "/nowhere"', GPUWATCH_SLACK_WEBHOOK_URL=SECRET)
    assert with_secrets(settings, {}).slack.webhook_url.get_secret_value() == SECRET


def test_requiring_a_token_needs_one(load):
    with pytest.raises(UserError, match="require_token is on, but"):
        with_secrets(load("[access]\nrequire_token = true"), {})
