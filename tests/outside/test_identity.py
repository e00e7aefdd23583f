"""Tokens that a cluster shares, and sign-in with a real Keycloak."""

import base64
import hashlib
import hmac
import json
import re

import pytest
from gate import Gate, free_port, until
from playwright.sync_api import expect
from provider import PASSWORD, realm
from served import Served
from trails import POLICY

LARGE = {"tenant": "acme", "agent": "billing", "action": "pay", "args": {"amount": 5000}}


def status_of(server, token):
    return server.request("GET", "/v1/whoami", token=token).status


def neighbour(gate, name):
    """Another machine of the same cluster, with a data folder of its own."""
    return Gate(gate.folder / name, {key: value for key, value in gate.env.items() if key != "PRECEDENT_DATA"})


def test_a_token_works_on_every_server_until_it_is_revoked_on_any(kafka):
    kafka.start("run", "chainer")
    with neighbour(kafka, "other") as other, Served(kafka) as first, Served(other) as second:
        token = first.token("read:sessions", user="reader")
        until(lambda: status_of(second, token) == 200, "the token to arrive")
        name = second.get("/v1/whoami", token=token)["id"]
        second.call("DELETE", f"/v1/tokens/{name}")
        assert status_of(second, token) == 401
        until(lambda: status_of(first, token) == 401, "the revocation to arrive")
        assert name not in kafka.run("token", "list").stdout


def test_a_token_that_only_a_file_has_works_and_is_revoked_by_the_cluster(kafka, embedded):
    made = embedded.json("token", "create", "--scope", "read:sessions")
    kafka.data.mkdir(exist_ok=True)
    (kafka.data / "tokens.json").write_bytes(stored := (embedded.data / "tokens.json").read_bytes())
    kafka.start("run", "chainer")
    with Served(kafka) as server, neighbour(kafka, "other") as other:
        assert status_of(server, made["token"]) == 200
        other.data.mkdir()
        (other.data / "tokens.json").write_bytes(stored)
        other.run("token", "revoke", made["id"])
        until(lambda: status_of(server, made["token"]) == 401, "the revocation to arrive")


def test_making_and_revoking_a_token_is_on_record_without_its_secret(gate):
    made = gate.json("token", "create", "--scope", "write:approvals", "--user", "lead")
    gate.run("token", "revoke", made["id"])
    events = gate.events("--kind", "token.*")
    assert [(event["kind"], event["actor"], event["detail"]["token_id"]) for event in events] == [
        ("token.created", "operator", made["id"]),
        ("token.revoked", "operator", made["id"]),
    ]
    assert made["token"] not in json.dumps(events)
    assert gate.json("audit", "verify")["intact"]


@pytest.fixture(scope="module")
def server(tmp_path_factory, keycloak):
    with Gate(tmp_path_factory.mktemp("identity")) as gate:
        gate.apply(POLICY)
        with Served(gate, *keycloak.options, "--oidc-client-id", "console") as server:
            yield server


def test_the_claims_give_the_user_groups_tenant_and_scopes(server, keycloak):
    user = keycloak.user("read:sessions", "write:approvals", tenant="acme", groups=["finance"])
    seen = server.get("/v1/whoami", token=keycloak.token(user))
    assert (seen["user"], seen["groups"], seen["tenant"]) == (user, ["finance"], "acme")
    assert sorted(seen["scopes"]) == ["read:sessions", "write:approvals"]


def test_a_vote_needs_the_group_and_records_how_its_person_was_identified(server, keycloak):
    grant = f"/v1/approvals/{server.post('/v1/decisions', LARGE)['id']}/grant"
    assert server.request("POST", grant, {}, token=keycloak.token_with("write:approvals")).status == 409
    user = keycloak.user("write:approvals", groups=["finance"])
    server.post(grant, {}, token=keycloak.token(user))
    vote = server.gate.events("--kind", "approval.granted")[-1]
    assert (vote["actor"], vote["detail"]["identified_by"].split()[:2]) == (user, ["oidc", keycloak.issuer])


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def with_header(token, **changes):
    """The part of a token that is signed, with another header."""
    header, claims, _ = token.split(".")
    changed = json.loads(base64.urlsafe_b64decode(header + "==")) | changes
    return f"{encoded(json.dumps(changed).encode())}.{claims}"


def test_a_wrong_issuer_audience_algorithm_or_signature_is_401(server, keycloak):
    keycloak.manage("POST", "", realm("elsewhere"))
    user = keycloak.user("admin")
    good = keycloak.token(user)
    public_key = keycloak.http.get("/realms/company").json()["public_key"].encode()
    as_secret = with_header(good, alg="HS256")
    header, _, signature = keycloak.token_with("read:sessions").split(".")
    refused = {
        "issuer": keycloak.token(keycloak.user("admin", realm_name="elsewhere"), "console", "elsewhere"),
        "audience": keycloak.token(user, "another-application"),
        "shared secret": keycloak.token(user, "shared-secret"),
        "no algorithm": with_header(good, alg="none") + ".",
        "public key as secret": f"{as_secret}.{encoded(hmac.digest(public_key, as_secret.encode(), hashlib.sha256))}",
        "other claims": f"{header}.{good.split('.')[1]}.{signature}",
        "ID token": keycloak.issue(user, scope="openid")["id_token"],
        "refresh token": keycloak.issue(user)["refresh_token"],
        "no tenant claim": keycloak.token_with("admin", tenant=None),
    }
    assert {case: status_of(server, token) for case, token in refused.items()} == dict.fromkeys(refused, 401)
    assert status_of(server, good) == 200


def test_an_expired_token_is_401(server, keycloak):
    token = keycloak.token(keycloak.user("admin"), "brief")
    until(lambda: status_of(server, token) == 401, "the token to expire")
    assert "Expired" in server.request("GET", "/v1/whoami", token=token).text


def test_a_new_key_needs_no_restart(server, keycloak):
    user = keycloak.user("admin")
    before = keycloak.token(user)
    assert status_of(server, before) == 200
    keycloak.rotate_keys()
    after = keycloak.token(user)
    assert after.split(".")[0] != before.split(".")[0]
    assert (status_of(server, after), status_of(server, before)) == (200, 200)


def test_our_own_tokens_work_while_the_provider_is_down(embedded, keycloak):
    nowhere = f"http://127.0.0.1:{free_port()}/realms/company"
    with Served(embedded, "--oidc-issuer", nowhere, "--oidc-audience", "precedent") as server:
        assert status_of(server, keycloak.token_with("admin")) == 503
        assert status_of(server, server.admin) == 200


def sign_in(page, user):
    page.get_by_role("button", name=re.compile("company", re.IGNORECASE)).click()
    page.wait_for_url(re.compile("code_challenge_method=S256"))
    page.locator("#username").fill(user)
    page.locator("#password").fill(PASSWORD)
    page.locator("#kc-login").click()


def test_a_person_signs_in_to_the_console_and_approves(server, keycloak, browser):
    hold = server.post("/v1/decisions", LARGE | {"tenant": "bolt"})["id"]
    user = keycloak.user("read:sessions", "write:approvals", tenant="bolt", groups=["finance"])
    with browser.new_context(base_url=server.url) as context:
        page = context.new_page()
        page.goto("/#/approvals")
        sign_in(page, user)
        expect(page.locator("h1")).to_have_text("Approvals")
        assert "code=" not in page.url
        page.get_by_role("button", name="Approve").click()
        assert server.get(f"/v1/approvals/{hold}?wait=30")["granted_by"] == [user]


def test_the_console_renews_a_token_that_has_expired(embedded, keycloak, browser):
    options = [*keycloak.options, "--oidc-client-id", "brief"]
    with Served(embedded, *options) as server, browser.new_context(base_url=server.url) as context:
        page = context.new_page()
        page.goto("/#/policies")
        sign_in(page, keycloak.user("admin"))
        expect(page.locator("h1")).to_have_text("Policies")
        first = page.evaluate("localStorage.getItem('token')")
        until(lambda: status_of(server, first) == 401, "the token to expire")
        page.get_by_role("link", name="Sessions").click()
        expect(page.locator("h1")).to_have_text("Sessions")
        assert page.evaluate("localStorage.getItem('token')") != first


def test_a_sign_in_that_began_elsewhere_is_refused(server, browser):
    with browser.new_context(base_url=server.url) as context:
        page = context.new_page()
        page.goto("/?state=theirs&code=theirs")
        expect(page.get_by_text("did not begin in this tab")).to_be_visible()
