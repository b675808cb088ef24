import pytest

from tests.integration.releases.restore import load_expected, restore_database, restore_models, serve_restored


@pytest.fixture(scope="session")
def released_store(tmp_path_factory):
    return restore_models(tmp_path_factory.mktemp("released-models"))


@pytest.fixture(scope="module")
def database_url(new_database):
    return restore_database(new_database())


@pytest.fixture(scope="module")
def expected(database_url):
    return load_expected(database_url)


@pytest.fixture(scope="module")
def clients(database_url, released_store):
    with serve_restored(database_url, released_store) as clients_by_source:
        yield clients_by_source
