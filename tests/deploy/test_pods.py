"""Runs the chart's containers with exactly the arguments, variables and probes that it renders."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import NEEDS_GPU, ROOT, sparsectl

from .programs import make_certificate, render
from .sandbox import ENTRYPOINT, USER, Container

BACKEND = "backend=cuda" if NEEDS_GPU else "backend=cpu"
JOB = "job.file=solve.yaml,job.claimName=work,job.retrySeconds=0"
SECURED = (
    "tls.secretName=tls,tls.clientCaSecretName=clients,tokens.secretName=tokens,"
    "job.tokenSecretName=token,job.certSecretName=cert"
)
OPEN = "allowUnprotected=true"
OWN_TOKENS = "tokens.secretName=tokens,job.tokenSecretName=token"
SOLVE = """
inputs: {A: a.mtx, x: ones.npy}
steps:
  - {id: b, spmv: {a: {variable: A}, x: {variable: x}}}
  - {id: x, solve: {a: {variable: A}, b: {step: b}, relative_tolerance: 1e-10}}
outputs: {x.npy: {step: x}}
"""


class Pod(Container):
    """What a kubelet would start for a workload: its first container, and any `neighbours`."""

    def __init__(self, host, workload, claims, secret_data, ordinal=0):
        spec = workload["spec"]["template"]["spec"]
        self.spec, *neighbours = spec["containers"]
        context = spec["securityContext"]
        assert context["runAsUser"] == context["runAsGroup"] == context["fsGroup"] == USER
        assert not spec["enableServiceLinks"]
        templates = workload["spec"].get("volumeClaimTemplates", [])
        names = [claim["metadata"]["name"] for claim in templates]
        volumes = {name: claims[name] for name in names}
        for volume in spec["volumes"]:
            if secret := volume.get("secret"):
                data = secret_data[secret["secretName"]]
                files = {item["path"]: data[item["key"]] for item in secret["items"]}
                volumes[volume["name"]] = host.volume(files, secret["defaultMode"])
            elif claim := volume.get("persistentVolumeClaim"):
                volumes[volume["name"]] = claims[claim["claimName"]]
            else:
                volumes[volume["name"]] = host.volume(volume["emptyDir"])

        def settings_of(container):
            mounts = container["volumeMounts"]
            return (
                {
                    variable["name"]: variable.get("value", str(ordinal))
                    for variable in container["env"]
                },
                {mount["mountPath"]: volumes[mount["name"]] for mount in mounts},
                [mount["mountPath"] for mount in mounts if mount.get("readOnly")],
            )

        super().__init__(host, *settings_of(self.spec))
        self.neighbours = [Container(host, *settings_of(each), {}) for each in neighbours]
        self.command = self.spec.get("command", ENTRYPOINT) + self.spec["args"]

    def probe(self, kind):
        return self.spec[f"{kind}Probe"]["exec"]["command"]

    def started(self):
        return self.serving(self.command, self.probe("startup"))


@pytest.fixture
def deploy(host, tmp_path):
    """Gives the server's pod and the Job's, for some values."""
    host.add_name("sparsed-0.sparsed.lab.svc")
    ca, _ = make_certificate(tmp_path, "ca")
    clients, _ = make_certificate(tmp_path, "clients")
    server = make_certificate(tmp_path, "server", "DNS:*.sparsed.lab.svc", issuer="ca")
    client = make_certificate(tmp_path, "client", issuer="clients")
    token = secrets.token_hex()
    secret_data = {
        "tls": {"tls.crt": server[0], "tls.key": server[1], "ca.crt": ca},
        "cert": {"tls.crt": client[0], "tls.key": client[1]},
        "clients": {"ca.crt": clients},
        "tokens": {"tokens": f"{token} physics write\n"},
        "token": {"token": f"{token}\n"},
        "stranger": {"token": secrets.token_hex()},
    }
    claims = {"data": host.volume(), "work": host.volume({"solve.yaml": SOLVE})}
    claims["package"] = ROOT / "client/python"
    sparsectl("gen", "poisson2d", "--size=20", "-o", claims["work"] / "a.mtx")
    sparsectl("gen", "ones", "--size=400", "-o", claims["work"] / "ones.npy")

    def pods(*values):
        objects = render(JOB, *values)
        # As in a cluster, the Secrets that the chart makes stay as they first were.
        for name, files in objects.get("Secret", {}).items():
            secret_data.setdefault(name, files)
        made = [Pod(host, objects[kind], claims, secret_data) for kind in ("StatefulSet", "Job")]
        if ranks := objects.get("group StatefulSet"):
            first = ranks["spec"]["ordinals"]["start"]
            for ordinal in range(first, first + ranks["spec"]["replicas"]):
                made.append(Pod(host, ranks, claims, secret_data, ordinal))
        return made

    pods.work = claims["work"]
    return pods


@pytest.mark.parametrize(
    "values",
    [[], [SECURED], [OPEN], [OWN_TOKENS, "metricsHost=[::]"], [OWN_TOKENS, OPEN]],
    ids=["default", "secured", "open", "tokens and IPv6", "tokens in the clear"],
)
def test_a_server_passes_its_probes_runs_the_job_and_keeps_its_objects(deploy, values):
    server, job = deploy(BACKEND, *values)
    assert ("--insecure" in server.command) == (OPEN in values)
    with server.started():
        for kind in ("readiness", "liveness"):
            server.run(*server.probe(kind))
        job.run(*job.command)
        np.testing.assert_allclose(np.load(deploy.work / "x.npy"), np.ones(400), rtol=1e-6)
        assert 'sparsed_batches_total{operation="solve"} 1' in job.metrics()
        job.run("sparsectl", "put", "/work/a.mtx", "--persist")
    assert all(json.loads(line)["message"] for line in server.log.read_text().splitlines())

    server, job = deploy(BACKEND, *values)
    with server.started():
        assert [o["name"] for o in json.loads(job.run("sparsectl", "--json", "ls").stdout)] == ["a"]
        assert "1 skipped" in job.run(*job.command).stdout


@pytest.mark.parametrize("values", [[], [SECURED], [OPEN]], ids=["default", "secured", "open"])
def test_the_pods_of_a_group_find_each_other_and_stop_together(deploy, values):
    server, job, *ranks = deploy("backend=cpu,group.size=3", *values)
    with ThreadPoolExecutor(len(ranks)) as pool:
        ended = [pool.submit(rank.run, *rank.command) for rank in ranks]
        with server.started():
            stored = job.run("sparsectl", "--json", "put", "/work/a.mtx", "--shard")
            assert len(json.loads(stored.stdout)["shards"]) == 3
        for rank in ended:
            rank.result()


def test_only_a_groups_own_pods_reach_its_ranks():
    objects = render("group.size=2", JOB)
    policy = objects["group NetworkPolicy"]["spec"]
    group = policy["podSelector"]
    assert policy["ingress"] == [{"from": [{"podSelector": group}]}]

    def is_selected(kind):
        labels = objects[kind]["spec"]["template"]["metadata"]["labels"]
        (component,) = group["matchExpressions"]
        named = group["matchLabels"].items() <= labels.items()
        return named and labels.get(component["key"]) in component["values"]

    assert is_selected("StatefulSet")
    assert is_selected("group StatefulSet")
    assert not is_selected("Job")


def test_with_no_values_a_server_refuses_a_caller_without_the_token(deploy):
    server, client = deploy()
    if not NEEDS_GPU:
        server.command[server.command.index("--backend=cuda")] = "--backend=cpu"
    with server.started():
        without_token = ["env", "--unset=SPARSED_TOKEN_FILE"]
        assert "needs a token" in client.run(*without_token, "sparsectl", "ls", status=1).stderr
        in_the_clear = [*without_token, "--unset=SPARSED_CA_CERT"]
        client.run(*in_the_clear, "sparsectl", "ls", status=1)
        for forwarded in ([], ["--server=127.0.0.1:7770"]):
            client.run("sparsectl", *forwarded, "ls")


def test_a_secured_server_refuses_a_job_that_lacks_something(deploy):
    server, _ = deploy(BACKEND, SECURED)
    with server.started():
        for values in (
            [],
            [SECURED, "job.tokenSecretName=stranger"],
            [SECURED, "tls.clientCaSecretName=,job.certSecretName="],
        ):
            _, job = deploy(*values)
            job.run(*job.command, status=1)
    assert not (deploy.work / "x.npy").exists()


@pytest.mark.parametrize("values", [[], [OPEN], [SECURED, "neighbours.tokenSecretName=token"]])
def test_a_neighbour_in_the_pod_gets_a_region(deploy, values):
    container = {
        "name": "app",
        "image": "app",
        "env[0].name": "PYTHONPATH",
        "env[0].value": "/package",
        "volumeMounts[0].name": "package",
        "volumeMounts[0].mountPath": "/package",
        "volumeMounts[0].readOnly": "true",
    }
    volume = {"name": "package", "persistentVolumeClaim.claimName": "package"}
    server, _ = deploy(
        BACKEND,
        *values,
        *(f"neighbours.containers[0].{key}={value}" for key, value in container.items()),
        *(f"neighbours.volumes[0].{key}={value}" for key, value in volume.items()),
    )
    program = """
import numpy, sparsed
with sparsed.connect() as gpu:
    x = numpy.arange(1e5)
    assert (gpu.map("add", x, 1).numpy() == x + 1).all()
    print(open("/proc/self/maps").read())
"""
    with server.started():
        assert "/memfd:" in server.neighbours[0].run("/usr/bin/python3", "-c", program).stdout


def test_without_a_volume_nothing_is_taken_for_persistent(deploy):
    server, job = deploy(BACKEND, "persistence.enabled=false")
    with server.started():
        refusal = job.run("sparsectl", "put", "/work/a.mtx", "--persist", status=1)
        assert "--data-dir" in refusal.stderr


@pytest.mark.skipif(NEEDS_GPU, reason="needs to find no GPU")
def test_the_default_server_takes_its_flags_and_fails_for_want_of_a_gpu(deploy):
    server, _ = deploy()
    assert "cannot use the GPU" in server.run(*server.command, status=1).stderr
