import pytest

pytest.register_assert_rewrite("kubernetes", "node")
from kubernetes import CHART, HERE, ApiServer, Release  # noqa: E402

PROFILES = {
    "production": [HERE / "production.yaml"],
    "options": [HERE / "production.yaml", HERE / "options.yaml"],
    "evaluation": [CHART / "values-evaluation.yaml"],
    "self-hosted": [CHART / "values-self-hosted.yaml"],
}
KEYS = {
    "postgres": "url",
    "redis": "url",
    "nats": "user password",
    "own": "ca.crt tls.crt tls.key nats.creds master-key provider-token webhook-secret client-secret",
}


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("api")) as api:
        api.boot()
        yield api


@pytest.fixture(scope="session")
def prepare(api):
    """A release of a profile, not yet installed. The profiles that promise to need no Secret get none."""

    def prepare(profile, **given):
        if profile in ("production", "options"):
            given = {name: dict.fromkeys(keys.split(), "unused") for name, keys in KEYS.items()} | given
        return Release(api, *PROFILES[profile], given=given)

    return prepare


@pytest.fixture(scope="session")
def with_options(prepare):
    release = prepare("options")
    release.deploy()
    return release
