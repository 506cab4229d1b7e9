"""Helm and a real API server judge the chart. Nothing runs pods here; test_pods.py does."""

import base64
import json
import secrets
import subprocess

import pytest
import yaml
from conftest import ROOT, run, wait_until

from ..guides.snippets import snippets_of
from .programs import (
    CHART,
    GUIDE,
    call,
    find,
    free_ports,
    make_certificate,
    render,
    serving,
    settings,
)

SECURED = [
    "replicas=3",
    "tls.secretName=tls,tls.clientCaSecretName=clients,tokens.secretName=tokens",
    "monitoring.serviceMonitor=true,monitoring.rules=true,monitoring.dashboard=true",
    "monitoring.labels.release=prometheus,networkPolicy.clients[0].ipBlock.cidr=192.0.2.0/24",
    "job.file=solve.yaml,job.claimName=work,job.tokenSecretName=token,job.certSecretName=cert",
    "image.pullSecrets={pull},nodeSelector.pool=gpu,runtimeClassName=nvidia",
]
NEIGHBOUR = "neighbours.containers[0].name=app,neighbours.containers[0].image=app"
FORMS = {
    "default": [],
    "secured": SECURED,
    "neighbours": [NEIGHBOUR, "gpuClaimTemplate=one-gpu"],
    "group": ["group.size=4"],
    "bare": [
        "backend=cpu,persistence.enabled=false,disruptionBudget.enabled=false",
        "networkPolicy.enabled=false,allowUnprotected=true",
    ],
}


def definition(kind):
    """In place of the Prometheus Operator's own, which would also check the fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The variables that lead helm and kubectl to the API server."""
    folder = tmp_path_factory.mktemp("cluster")
    client, peer, port = free_ports(3)
    etcd = f"http://127.0.0.1:{client}"
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    make_certificate(folder, "api", "IP:127.0.0.1")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/api.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    env = {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}
    with (
        serving(
            folder,
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        ) as check_etcd,
        serving(
            folder,
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={folder}/api.crt",
            f"--tls-private-key-file={folder}/api.key",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={folder}/api.key",
            f"--service-account-signing-key-file={folder}/api.key",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=192.0.2.0/24",
        ) as check_api,
    ):

        def ready():
            check_etcd()
            check_api()
            words = [find("kubectl"), "get", "--raw=/readyz"]
            return subprocess.run(words, env=env, capture_output=True).returncode == 0

        wait_until(ready)
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        items = [definition("ServiceMonitor"), definition("PrometheusRule")]
        create(env, "default", *items, runtime | {"metadata": {"name": "nvidia"}})
        call("kubectl", "wait", "--for=condition=Established", "crd", "--all", env=env)
        yield env


def create(cluster, namespace, *items, status=0):
    words = ["create", "-n", namespace, "--validate=strict", "--warnings-as-errors", "-f", "-"]
    return call("kubectl", *words, input=yaml.safe_dump_all(items), env=cluster, status=status)


def make_restricted_namespace(cluster, name):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    create(cluster, name, space, account)


def pod_of(workload):
    """What its controller would make."""
    spec = workload["spec"]["template"]["spec"]
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        spec["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    name = f"{workload['kind'].lower()}-{workload['metadata']['name']}"
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize("form", FORMS)
def test_lint_passes(form):
    call("helm", "lint", "--strict", CHART, *settings(FORMS[form]))


@pytest.mark.parametrize("form", FORMS)
def test_the_api_server_takes_the_chart_and_its_pods(cluster, form):
    space = f"{form}-form"
    make_restricted_namespace(cluster, space)
    words = ["install", "sparsed", CHART, "--namespace", space, *settings(FORMS[form])]
    done = call("helm", *words, env=cluster)
    assert not done.stderr
    assert f"sparsed-0.sparsed.{space}.svc:7770" in done.stdout
    assert ("--insecure" in done.stdout) == (form == "bare")

    rendered = render(*FORMS[form])
    kinds = {key.removeprefix("group ") for key in rendered}
    words = ["get", "-n", space, "-o=json", "--selector=owner!=helm", ",".join(kinds)]
    stored = json.loads(call("kubectl", *words, env=cluster).stdout)["items"]
    assert {item["kind"] for item in stored} == kinds
    assert (
        len(rendered) == {"default": 5, "secured": 8, "neighbours": 5, "bare": 2, "group": 7}[form]
    )
    workloads = [item for item in stored if item["kind"] in ("StatefulSet", "Job")]
    create(cluster, space, *map(pod_of, workloads))


def test_the_notes_fetch_credentials_that_outlast_an_upgrade(cluster, tmp_path):
    make_restricted_namespace(cluster, "kept")

    def credentials(verb, *values):
        words = [verb, "sparsed", CHART, "--namespace=kept", *settings(values)]
        notes = call("helm", *words, env=cluster).stdout.split("To connect:")[1]
        commands = [line for line in notes.splitlines() if line.startswith("  ")]
        script = "\n".join([*commands, 'cat "$SPARSED_CA_CERT" "$SPARSED_TOKEN_FILE"'])
        fetched = call("bash", "-euo", "pipefail", "-c", script, env=cluster).stdout
        words = ["get", "-n", "kept", "-o=jsonpath={.data}", "secret/sparsed-server"]
        return fetched, json.loads(call("kubectl", *words, env=cluster).stdout)

    first = fetched, server = credentials("install")
    assert fetched == "".join(base64.b64decode(server[key]).decode() for key in ("ca.crt", "token"))
    assert (tmp_path / "sparsed.token").stat().st_mode & 0o077 == 0
    assert credentials("upgrade", "replicas=2") == first
    call("kubectl", "delete", "-n", "kept", "secret/sparsed-server", env=cluster)
    _, renewed = credentials("upgrade")
    assert all(renewed[key] != server[key] for key in server)


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ("networkPolicy.enabled=false", {"--tls-cert", "--tokens"}),
        ("tls.secretName=a", {"--tls-cert", "--tokens"}),
        ("tokens.secretName=a", {"--tls-cert", "--tokens"}),
        ("tls.clientCaSecretName=a", {"--tls-cert", "--tls-client-ca"}),
        ("allowUnprotected=true", {"--insecure"}),
        ("allowUnprotected=true,tokens.secretName=a", {"--insecure", "--tokens"}),
    ],
)
def test_only_an_explicit_value_leaves_the_servers_open(values, flags):
    (container,) = pod_of(render(values)["StatefulSet"])["spec"]["containers"]
    given = {word.split("=")[0] for word in container["args"]}
    assert given & {"--insecure", "--tls-cert", "--tls-client-ca", "--tokens"} == flags


def test_the_api_server_would_refuse_a_fault(cluster):
    make_restricted_namespace(cluster, "faults")
    pod = pod_of(render()["StatefulSet"])
    pod["spec"]["securityContext"]["runAsUser"] = 0
    assert "violates PodSecurity" in create(cluster, "faults", pod, status=1).stderr
    pod["spec"]["misspelt"] = True
    assert "unknown field" in create(cluster, "faults", pod, status=1).stderr


def test_the_commands_of_the_guide_work(cluster, tmp_path):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    make_certificate(tmp_path, "ca")
    make_certificate(tmp_path, "server", issuer="ca")
    for name in ("tokens", "token"):
        (tmp_path / name).write_text(secrets.token_hex())
    blocks = [s.text for s in snippets_of(GUIDE) if s.text.startswith(("helm ", "kubectl "))]
    call("bash", "-euo", "pipefail", "-c", "".join(blocks), env=cluster)
    job = call("kubectl", "get", "job/nightly", "-o=yaml", env=cluster).stdout
    assert "SPARSED_TOKEN_FILE" in job
    assert "SPARSED_CA_CERT" in job
    assert "--insecure" not in call("kubectl", "get", "sts/sparsed", "-o=yaml", env=cluster).stdout


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("allowUnprotected=true,tls.clientCaSecretName=a", "needs tls.secretName"),
        ("tls.secretname=a", "secretname"),
        ("image.tag=20261229", "tag"),
        (f"{NEIGHBOUR},tokens.secretName=a", "neighbours.tokenSecretName"),
        ("job.file=a", "job.claimName"),
        ("job.file=a,job.claimName=a,job.server=1", "less than replicas"),
        ("job.file=a,job.claimName=a,tokens.secretName=a", "job.tokenSecretName"),
    ],
)
def test_a_wrong_setting_is_named(values, message):
    assert message in call("helm", "template", CHART, f"--set={values}", status=1).stderr


@pytest.mark.parametrize(("server", "ordinals"), [("all", "012"), ("1", "1")])
def test_the_job_takes_every_server_or_one(server, ordinals):
    job = render(*SECURED, f"job.server={server}")["Job"]
    (container,) = job["spec"]["template"]["spec"]["containers"]
    servers = ",".join(f"sparsed-{ordinal}.sparsed.lab.svc:7770" for ordinal in ordinals)
    assert {"name": "SPARSED_SERVER", "value": servers} in container["env"]


def test_values_without_the_keys_for_neighbours_give_the_same_server():
    assert render("neighbours=null,gpuClaimTemplate=null")["StatefulSet"] == render()["StatefulSet"]


def test_a_claim_gives_the_server_and_its_neighbours_one_gpu():
    own = "neighbours.containers[0].resources.limits.memory=1Gi"
    spec = pod_of(render(*FORMS["neighbours"], own)["StatefulSet"])["spec"]
    assert spec["resourceClaims"] == [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]
    for container, memory in zip(spec["containers"], ["16Gi", "1Gi"], strict=True):
        assert container["resources"]["claims"] == [{"name": "gpu"}]
        assert container["resources"]["limits"] == {"memory": memory}


def test_selectors_take_the_servers_and_admit_the_job():
    objects = render(*SECURED)
    server, job = (
        objects[kind]["spec"]["template"]["metadata"]["labels"].items()
        for kind in ("StatefulSet", "Job")
    )
    policy = objects["NetworkPolicy"]["spec"]
    for selector in (
        objects["Service"]["spec"]["selector"],
        objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"],
        policy["podSelector"]["matchLabels"],
    ):
        assert selector.items() <= server
        assert not selector.items() <= job
    assert policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"].items() <= job
    monitor, labels = objects["ServiceMonitor"]["spec"], objects["Service"]["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["jobLabel"]] == "sparsed"


def test_no_scrapers_means_none_and_not_all():
    rules = render("networkPolicy.scrapers=null")["NetworkPolicy"]["spec"]["ingress"]
    assert [rule["ports"] for rule in rules] == [[{"port": 7770}]]


@pytest.mark.parametrize(("backend", "gpus"), [("cuda", 1), ("cpu", None)])
def test_a_server_asks_for_one_gpu(backend, gpus):
    (container,) = pod_of(render(f"backend={backend}")["StatefulSet"])["spec"]["containers"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus


def test_the_rules_and_the_dashboard_arrive_unchanged():
    objects = render(*SECURED)
    rules = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())
    assert objects["PrometheusRule"]["spec"]["groups"][:1] == rules["groups"]
    dashboard = (CHART / "monitoring/dashboard.json").read_text()
    assert objects["ConfigMap"]["data"]["sparsed.json"] == dashboard


@pytest.mark.parametrize("targets", range(4))
def test_an_alert_fires_for_a_server_that_is_no_target(tmp_path, targets):
    (tmp_path / "rules").write_text(yaml.safe_dump(render(*SECURED)["PrometheusRule"]["spec"]))
    pods = [f'namespace="lab", instance="{n}"' for n in range(targets)] + ['namespace="other"']
    alert = {
        "exp_labels": {"severity": "critical", "namespace": "lab"},
        "exp_annotations": {"summary": f"sparsed has only {targets} of its 3 servers."},
    }
    check = {
        "alertname": "SparsedMissing",
        "eval_time": "11m",
        "exp_alerts": [alert][: 3 - targets],
    }
    series = [{"series": f'up{{{pod}, service="sparsed"}}', "values": "1x20"} for pod in pods]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": [check]}
    (tmp_path / "tests").write_text(yaml.safe_dump({"rule_files": ["rules"], "tests": [test]}))
    call("promtool", "test", "rules", tmp_path / "tests")


def test_the_chart_has_the_version_of_the_server():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert run("sparsed", "--version").stdout.split() == ["sparsed", version]
