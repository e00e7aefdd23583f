"""deploy/helm and deploy/monitoring, against the schemas, Prometheus's own checker and the real binary."""

import copy
import json
import re
import ssl
import subprocess

import kubernetes_validate
import pytest
import yaml
from gate import ROOT, Gate, until
from programs import helm, promtool
from served import Served
from test_notifier import webhook  # noqa: F401
from trails import POLICY
from watched import Metrics, Watched

MONITORING = ROOT / "deploy/monitoring"
RULES = [
    rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
]
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
MANUAL = (ROOT / "docs/operations.md").read_text()
METRIC = r"\b(?:precedent|process)_[a-z_]+"
REQUIRED = ["image=precedent:test", "kafka=kafka.corp.example:9093", "archive=s3://audit/precedent"]
# The oldest version that the docs name, and the newest that there are schemas for.
VERSIONS = ["1.30", kubernetes_validate.latest_version()]


def render(*settings):
    command = [helm(), "template", "precedent", ROOT / "deploy/helm/precedent", "--kube-version", VERSIONS[0]]
    return subprocess.run([*command, "--set", ",".join(settings)], capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def manifests():
    """What the chart makes, with the optional parts turned on."""
    done = render(*REQUIRED, "components.notifier.replicas=1", "env.AWS_REGION=us-east-1")
    assert done.returncode == 0, done.stderr
    return [manifest for manifest in yaml.safe_load_all(done.stdout) if manifest]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (REQUIRED[1:], "set image"),
        (REQUIRED[:2], "set archive"),
        ([*REQUIRED, "components.notifier.replicas=2"], "one notifier"),
        ([*REQUIRED, "components.chainers.replicas=3"], "no component"),
    ],
)
def test_the_chart_refuses_values_that_cannot_work(settings, advice):
    done = render(*settings)
    assert (done.returncode, advice in done.stderr) == (1, True), done.stderr


def of_kind(manifests, *kinds):
    return {each["metadata"]["name"]: each for each in manifests if each["kind"] in kinds}


@pytest.fixture(scope="module")
def pods(manifests):
    found = {name: each["spec"]["template"] for name, each in of_kind(manifests, "Deployment", "StatefulSet").items()}
    assert set(found) == {"evaluator", "chainer", "archiver", "server", "notifier"}
    return found


@pytest.mark.parametrize("version", VERSIONS)
def test_the_manifests_fit_the_schemas(manifests, version):
    for manifest in manifests:
        kubernetes_validate.validate(manifest, version, strict=True)
    misspelt = copy.deepcopy(of_kind(manifests, "Deployment")["server"])
    misspelt["spec"]["template"]["spec"]["containers"][0]["securityContext"]["readOnlyRootFileSystem"] = True
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_every_pod_is_restricted_and_bounded(pods):
    user = int(re.search(r"^USER (\d+)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1])
    for pod in pods.values():
        (container,), context = pod["spec"]["containers"], pod["spec"]["securityContext"]
        assert (context["runAsUser"], context["seccompProfile"]["type"]) == (user, "RuntimeDefault")
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert container["resources"]["limits"]["memory"] and not pod["spec"]["automountServiceAccountToken"]


def test_what_the_manifests_refer_to_is_there(manifests, pods):
    """The schemas see none of this."""

    def selected(labels):
        return [name for name, pod in pods.items() if labels.items() <= pod["metadata"]["labels"].items()]

    for name, budget in of_kind(manifests, "PodDisruptionBudget").items():
        assert selected(budget["spec"]["selector"]["matchLabels"]) == [name]
    for name, service in of_kind(manifests, "Service").items():
        assert selected(service["spec"]["selector"]) == [name]
    for name, workload in of_kind(manifests, "Deployment", "StatefulSet").items():
        assert selected(workload["spec"]["selector"]["matchLabels"]) == [name]
        (container,), volumes = pods[name]["spec"]["containers"], pods[name]["spec"]["volumes"]
        assert pods[name]["spec"]["serviceAccountName"] in of_kind(manifests, "ServiceAccount")
        claims = [claim["metadata"] for claim in workload["spec"].get("volumeClaimTemplates", [])]
        assert {mount["name"] for mount in container["volumeMounts"]} == {each["name"] for each in volumes + claims}
        secrets = [source["secretRef"]["name"] for source in container["envFrom"] if "secretRef" in source]
        secrets += [volume["secret"]["secretName"] for volume in volumes if "secret" in volume]
        assert [secret for secret in secrets if f"`{secret}`" not in MANUAL] == []
    assert of_kind(manifests, "Secret") == {}


def mount(pod, secrets, root):
    """Lays the pod's Secrets out under `root`, as the kubelet would."""
    volumes = {volume["name"]: volume["secret"] for volume in pod["spec"]["volumes"] if "secret" in volume}
    for place in pod["spec"]["containers"][0]["volumeMounts"]:
        if volume := volumes.get(place["name"]):
            files = secrets[volume["secretName"]]
            for item in volume.get("items", [{"key": key, "path": key} for key in files]):
                path = root / place["mountPath"][1:] / ("" if "subPath" in place else item["path"])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(files[item["key"]])
                path.chmod(volume["defaultMode"])


def test_the_pods_commands_settings_and_secrets_make_a_working_gate(manifests, pods, kafka, webhook):  # noqa: F811
    """Each container's command runs here as a process. Only addresses and the root folder are changed."""
    (settings,) = [each["data"] for each in of_kind(manifests, "ConfigMap").values()]
    known = kafka.run("serve", "--help").stdout
    assert [name for name in settings if name.startswith("PRECEDENT_") and f"{name}=" not in known] == []
    token, public = kafka.json("token", "create", "--scope", "admin")["token"], kafka.run("audit", "key").stdout
    openssl = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=gate -keyout tls.key -out tls.crt -addext"
    subprocess.run([*openssl.split(), "subjectAltName=IP:127.0.0.1"], cwd=kafka.folder, check=True)
    secrets = {
        "signing-key": {"checkpoint.key": (kafka.data / "keys/checkpoint.key").read_bytes()},
        "server-tokens": {"tokens.json": (kafka.data / "tokens.json").read_bytes(), "trusted.pub": public.encode()},
        "server-tls": {name: (kafka.folder / name).read_bytes() for name in ("tls.crt", "tls.key")},
    }
    running = {}
    for name, pod in pods.items():
        (container,), root = pod["spec"]["containers"], kafka.folder / name
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        assert settings["PRECEDENT_METRICS_LISTEN"] == f"0.0.0.0:{ports['metrics']}"
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(ports["metrics"])
        mount(pod, secrets, root)
        listen = f"0.0.0.0:{ports.get('https')}"
        args = [arg.replace("=/", f"={root}/").replace(listen, "127.0.0.1:0") for arg in container["args"]]
        assert "0.0.0.0" not in str(args)
        kafka.env = settings | kafka.env | {"PRECEDENT_DATA": f"{root}{settings['PRECEDENT_DATA']}"}
        running[name] = Watched(kafka, *args, "--json", *(webhook.options if name == "notifier" else []))
    for name, pod in pods.items():
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            get = pod["spec"]["containers"][0][probe]["httpGet"]
            assert get["port"] == "metrics"
            until(lambda name=name, get=get: running[name].status(get["path"]) == 200, f"the {probe} of {name}")
    files = set((kafka.folder / "server").rglob("*"))
    server = Served(kafka, tls=ssl.create_default_context(cafile=kafka.folder / "tls.crt"))
    said = until(lambda: re.search(r"https://127.0.0.1:(\d+)", running["server"].process.log.read_text()), "the port")
    server.port, server.admin = int(said[1]), token
    assert server.post("/v1/decisions", {"agent": "billing", "action": "pay"})["seq"] == 2
    until(lambda: running["archiver"].scrape().total("precedent_lag_records", stage="archiver"), "events that wait")
    assert kafka.stop(running["archiver"].process) == 0
    assert server.get("/v1/verify")["intact"]
    assert set((kafka.folder / "server").rglob("*")) == files, "the server's folder is mounted read-only"
    assert "pct_" not in running["server"].process.log.read_text()


def check(*args):
    done = subprocess.run([promtool(), *args], capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_not_before():
    status, said = check("test", "rules", MONITORING / "alerts.test.yaml")
    assert status == 0, said
    tests = yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]
    tried = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert tried == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_each_alert_links_to_its_section_of_the_runbook():
    assert set(re.findall(r"^### (Precedent\w+)$", MANUAL, re.MULTILINE)) == {rule["alert"] for rule in RULES}
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/operations.md#{rule['alert'].lower()}"


def test_the_dashboards_queries_parse(tmp_path):
    def parse(queries):
        rules = [{"record": f"q{n}", "expr": q.replace("$__rate_interval", "1m")} for n, q in enumerate(queries)]
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
        return check("check", "rules", tmp_path / "rules.yaml")

    status, said = parse(QUERIES)
    assert (status, f"{len(QUERIES)} rules found" in said) == (0, True), said
    assert parse([QUERIES[0][:-1]])[0] == 1


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    """What a server and the stages expose, once each has had some work."""
    with Gate.on_kafka(tmp_path_factory.mktemp("exposed")) as gate:
        stages = Watched(gate, "run", "all", "--archive-interval", "1s")
        gate.apply(POLICY)
        with Served(gate) as server:
            server.post("/v1/decisions", {"agent": "billing", "action": "pay"})
            server.post("/v1/decisions", {"agent": "billing"}, status=422)
            hold = server.post("/v1/decisions", {"agent": "billing", "action": "pay", "args": {"amount": 5000}})
            gate.run("approvals", "grant", hold["id"], "--as", "lead", "--group", "finance")
            shadow = Watched(
                gate, "replay", "--policy", gate.write("none.yaml", "version: 1\ndefault: block\n"), "--follow"
            )
            server.post("/v1/decisions", {"agent": "billing", "action": "pay", "args": {"amount": 1}})
            shadow.wait_for("precedent_shadow_changes_total", 1)
            stages.wait_for("precedent_archived_events_total", len(gate.events()))
            until(lambda: stages.scrape().values("precedent_oldest_unarchived_seconds"), "the cluster's figures")
            return [stages.scrape(), shadow.scrape(), Metrics(server.request("GET", "/metrics").text)]


@pytest.mark.parametrize(
    "query", [rule["expr"] for rule in RULES] + QUERIES, ids=lambda query: re.search(METRIC, query)[0]
)
def test_a_query_names_only_metrics_and_labels_that_are_exposed(exposed, query):
    samples, names = [sample for metrics in exposed for sample in metrics.samples], set(re.findall(METRIC, query))
    assert names <= {sample.name for sample in samples}
    lists = re.findall(r"(?:by|on|group_left) \(([^)]*)\)", query) + re.findall(r'(\w+)(?:=|!=|=~)"', query)
    labels = set(re.findall(r"\w+", " ".join(lists))) - {"job", "instance"}
    assert labels <= {label for sample in samples if sample.name in names for label in sample.labels}


def test_the_manual_lists_the_metrics_that_there_are(exposed):
    families = {each.name + "_total" * (each.type == "counter") for metrics in exposed for each in metrics.families}
    assert set(re.findall(f"^\\| `({METRIC})`", MANUAL, re.MULTILINE)) == families
