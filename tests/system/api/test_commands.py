import stat
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner
from starlette.exceptions import HTTPException

from nextmarker.cli import main
from nextmarker.db.migrate import migrate_database
from nextmarker.errors import InputError
from nextmarker.service.admin.startup import prepare_to_serve
from nextmarker.service.core.context import AppContext
from nextmarker.settings import Settings, load_settings
from nextmarker.web.common import rate_limit
from tests.support.records import ASSESSMENT_REQUEST, parse_response
from tests.support.server import Server


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    return CliRunner().invoke(main, arguments)


def test_an_option_beats_a_variable_which_beats_the_config(tmp_path, monkeypatch):
    config = tmp_path / "site.toml"
    config.write_text('port = 1\nworkers = 2\nhost = "a"\n[models.M]\nprior = 0.3')
    monkeypatch.setenv("NEXTMARKER_PORT", "3")
    monkeypatch.setenv("NEXTMARKER_WORKERS", "4")
    settings = load_settings(config, port=5, workers=None)
    assert (settings.port, settings.workers, settings.host, settings.models["M"].prior) == (5, 4, "a", 0.3)


@pytest.mark.parametrize(
    ("config", "expected_text"),
    [
        ("prot = 1", "prot"),
        ("port = ", "not TOML"),
        ('time_zone = "Mars/Olympus"', "time_zone"),
        ('cors_origins = ["*"]', "cors_origins.0"),
        ("[models.m.costs]\nfalse_negatve = 1", "models.m.costs.false_negatve"),
        ('[ehr.sources.a]\nissuer = "i"\njwks_file = "keys.json"', "JWK Set with a key"),
        ('database = "sqlite://"', "must name a file"),
        ('database = "hunter2"', "must be a URL"),
        ('database = "mysql://u:hunter2@127.0.0.1/d"', "must start with"),
        ('database = "sqlite:///site.toml"', "not a database"),
    ],
)
def test_a_bad_config_is_rejected_by_name(tmp_path, config, expected_text):
    (tmp_path / "keys.json").write_text('{"keys": []}')
    (tmp_path / "site.toml").write_text(config + "\n#" + " " * 200)
    result = run_command("keys", "list", "--config", "site.toml")
    assert result.exit_code == 2
    assert expected_text in result.stderr
    assert "hunter2" not in result.output


def test_keys_are_created_listed_and_revoked(tmp_path):
    created = run_command(
        "keys", "create", "[bold]ehr", "--role", "auditor", "--source", "north", "--days", "30"
    )
    (key,) = created.stdout.splitlines()
    assert stat.S_IMODE((tmp_path / "nextmarker.db").stat().st_mode) == 0o600
    with closing(AppContext(Settings())) as context:
        key_client = context.authenticator.authenticate_key(key)
    listed = run_command("keys", "list").stdout
    assert listed.splitlines()[1].split()[:4] == [key_client.key_id, "[bold]ehr", "auditor", "north"]
    assert key not in listed
    assert (
        run_command("keys", "revoke", key_client.key_id).exit_code,
        run_command("keys", "revoke", "nope").exit_code,
    ) == (0, 2)


@pytest.mark.parametrize("demo_first", [True, False])
def test_demo_and_real_care_never_share_a_database(new_database, demo_first):
    url = new_database()
    with closing(AppContext(Settings(demo=demo_first, database=url))) as context:
        migrate_database(context.database)
        prepare_to_serve(context)
    with (
        closing(AppContext(Settings(demo=not demo_first, database=url))) as context,
        pytest.raises(InputError, match="demo"),
    ):
        prepare_to_serve(context)


def test_a_policy_that_does_not_fit_its_model_stops_the_start():
    with closing(AppContext(Settings(demo=True, models={"demo-linear": {"markers": ["mri"]}}))) as context:
        migrate_database(context.database)
        with pytest.raises(InputError, match=r"\[models.demo-linear\].*Unknown marker"):
            prepare_to_serve(context)


def test_the_demo_key_is_private_and_it_and_the_log_outlast_a_restart(tmp_path):
    with Server(tmp_path) as server:
        key = server.demo_key
        answer = parse_response(
            server.create_client(key=key).post("/v1/assessments", json=ASSESSMENT_REQUEST)
        )
        assert server.sign_in_url.startswith(server.url)
        server.kill()
        server.start()
        assert server.demo_key == key
        assert parse_response(server.create_client(key=key).get(f"/v1/assessments/{answer['id']}")) == answer
    assert stat.S_IMODE((tmp_path / "demo.key").stat().st_mode) == 0o600


def test_the_start_imports_nothing_that_a_first_assessment_does_not_need():
    script = "import sys, nextmarker.web.server, nextmarker.web.app; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "fastapi" in modules
    assert modules.isdisjoint({"alembic", "httpx", "jwt", "pandas", "psycopg", "rich", "xgboost"})


def test_the_rate_limit_allows_a_burst_and_then_the_rate(monkeypatch):
    limit = rate_limit.RateLimiter(per_second=2)
    for now, allowed in ((0, 2 * rate_limit.BURST_SECONDS), (3, 6)):
        monkeypatch.setattr(rate_limit.time, "monotonic", lambda now=now: now)
        for _ in range(allowed):
            limit.consume_token("busy")
        with pytest.raises(HTTPException, match="429"):
            limit.consume_token("busy")
    limit.consume_token("another")
