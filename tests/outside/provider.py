"""A real Keycloak on loopback, with a realm set up as docs/identity.md describes."""

import os
import signal
import subprocess
import uuid
from contextlib import contextmanager, suppress

import httpx2
from gate import PATIENCE, free_port, until
from programs import keycloak

SCOPES = ["write:decisions", "read:sessions", "write:approvals", "write:policies", "admin"]
PASSWORD = "test-password"
CLIENT_SECRET = "test-secret"


def mapper(kind, **config):
    config = {name.replace("_", "."): value for name, value in config.items()}
    return {
        "name": kind,
        "protocol": "openid-connect",
        "protocolMapper": f"oidc-{kind}-mapper",
        "config": config | {"access.token.claim": "true"},
    }


def client(name, audience, **settings):
    mappers = [
        mapper("audience", included_custom_audience=audience),
        mapper("usermodel-realm-role", claim_name="roles", multivalued="true"),
        mapper("group-membership", claim_name="groups", full_path="false"),
        # A realm's users have a last name without further set-up, so it serves as the tenant.
        mapper("usermodel-property", claim_name="tenant", user_attribute="lastName"),
    ]
    usual = {"publicClient": True, "directAccessGrantsEnabled": True, "protocolMappers": mappers}
    return usual | {"clientId": name} | settings


def machine(name, seconds):
    """A client that signs in as itself, and whose tokens last this long."""
    own = {"publicClient": False, "serviceAccountsEnabled": True, "secret": CLIENT_SECRET}
    return client(name, "kafka", attributes={"access.token.lifespan": str(seconds)}, **own)


def realm(name):
    pkce = {"pkce.code.challenge.method": "S256"}
    brief = {"access.token.lifespan": "1"}
    return {
        "realm": name,
        "enabled": True,
        "accessTokenLifespan": 3600,
        "passwordPolicy": "hashAlgorithm(pbkdf2-sha256) and hashIterations(1)",
        "requiredActions": [{"alias": "VERIFY_PROFILE", "providerId": "VERIFY_PROFILE", "enabled": False}],
        "roles": {"realm": [{"name": scope} for scope in SCOPES]},
        "groups": [{"name": "finance"}],
        "clients": [
            client("console", "precedent", redirectUris=["http://127.0.0.1:*"], attributes=pkce),
            client("brief", "precedent", redirectUris=["http://127.0.0.1:*"], attributes=pkce | brief),
            client("shared-secret", "precedent", attributes={"access.token.signed.response.alg": "HS512"}),
            client("another-application", "payroll"),
            machine("pipeline", 6),
        ],
    }


class Keycloak:
    def __init__(self, url):
        self.url = url
        self.http = httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False)
        self.issuer = f"{url}/realms/company"
        self.options = ["--oidc-issuer", self.issuer, "--oidc-audience", "precedent", "--oidc-claim", "tenant=tenant"]

    def is_up(self):
        with suppress(httpx2.TransportError):
            return self.http.get("/realms/master").is_success

    def issue(self, user, client_id="console", realm_name="company", **form):
        """The token endpoint's whole answer."""
        form |= {"grant_type": "password", "client_id": client_id, "username": user, "password": PASSWORD}
        answer = self.http.post(f"/realms/{realm_name}/protocol/openid-connect/token", data=form)
        assert answer.is_success, answer.text
        return answer.json()

    def token(self, *args):
        return self.issue(*args)["access_token"]

    def manage(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token('admin', 'admin-cli', 'master')}"}
        answer = self.http.request(method, f"/admin/realms{path}", json=body, headers=headers)
        assert answer.is_success, answer.text
        return answer

    def user(self, *scopes, tenant="*", groups=(), realm_name="company"):
        """Makes a user, and gives the name."""
        name = f"user-{uuid.uuid4().hex[:8]}"
        user = {"username": name, "enabled": True, "lastName": tenant, "realmRoles": scopes, "groups": groups}
        user["credentials"] = [{"type": "password", "value": PASSWORD}]
        self.manage("POST", f"/{realm_name}/partialImport", {"users": [user]})
        return name

    def token_with(self, *scopes, **options):
        return self.token(self.user(*scopes, **options))

    def rotate_keys(self):
        """New tokens are signed with a key that nobody has seen."""
        config = {"priority": ["1000"], "algorithm": ["RS256"]}
        key = {"name": "next", "providerId": "rsa-generated", "providerType": "org.keycloak.keys.KeyProvider"}
        self.manage("POST", "/company/components", key | {"config": config})


@contextmanager
def running_keycloak(folder):
    port, log = free_port(), folder / "keycloak.log"
    command = [keycloak() / "bin/kc.sh", "start", "--optimized", "--cache=local", "--hostname-strict=false"]
    command += ["--http-enabled=true", "--http-host=127.0.0.1", f"--http-port={port}"]
    settings = {
        "KC_BOOTSTRAP_ADMIN_USERNAME": "admin",
        "KC_BOOTSTRAP_ADMIN_PASSWORD": PASSWORD,
        "JAVA_OPTS": "-Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 --add-opens=java.base/java.lang=ALL-UNNAMED",
    }
    with log.open("wb") as out:
        process = subprocess.Popen(command, env=os.environ | settings, stdout=out, stderr=out, start_new_session=True)
    try:
        provider = Keycloak(f"http://127.0.0.1:{port}")
        until(lambda: process.poll() is not None or provider.is_up(), "Keycloak")
        assert process.poll() is None, log.read_text()
        provider.manage("POST", "", realm("company"))
        yield provider
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
