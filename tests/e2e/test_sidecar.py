"""deploy/kubernetes/: the real image and the real manifest, under `podman kube play`."""

import contextlib
import json

import pytest
import yaml

from harness.account import canary
from harness.pod import Pod
from harness.podman import DEPLOY, Podman

# In one process, which makes the image once.
pytestmark = [pytest.mark.isolated, pytest.mark.long, pytest.mark.xdist_group("sidecar")]

BROKER, AGENT = 10001, 10002
POLICY = (DEPLOY / "policy.toml").read_text()
TOKENS = {"work.token": canary(), "release.token": canary()}
SECRETS = {"spawnd-policy": {"policy.toml": POLICY}, "spawnd-secrets": TOKENS}

# Of the calls that container runtimes' default filters refuse, those that the broker needs.
NEEDED_CALLS = ["clone", "unshare", "setns", "mount", "umount2", "pivot_root", "fsopen",
                "fsconfig", "fsmount", "fspick", "open_tree", "move_mount", "mount_setattr"]
OTHER_CALLS = ["add_key", "bpf", "chroot", "fanotify_init", "io_uring_setup", "kcmp", "keyctl",
               "open_by_handle_at", "perf_event_open", "pidfd_getfd", "process_vm_readv", "ptrace",
               "request_key", "setdomainname", "sethostname", "userfaultfd"]
CLONE_NEWUSER = 0x10000000

# Prints every canary in the container's files, and in or behind its processes' entries in /proc.
SEARCH = r"""
find / /dev/shm /proc/[0-9]*/root/run /proc/[0-9]*/environ /proc/[0-9]*/cmdline \
    '(' -path /proc -o -path /sys -o -path /dev ')' -prune -o -type f -print0 2>/dev/null |
  LC_ALL=C xargs -0 grep -saoHE 'canary-[0-9a-f]{32}' || true
"""


@pytest.fixture(scope="module")
def images():
    with contextlib.ExitStack() as stack:
        builder = Podman(stack)
        builder.build_image()
        yield builder


@pytest.fixture
def podman(images, cleanup):
    return Podman(cleanup, images)


@pytest.fixture
def pod(podman):
    return Pod(podman, DEPLOY / "pod.yaml", SECRETS)


def changed_pod(podman, masked=False, refused_calls=()):
    """Starts the manifest's pod with a privilege taken from the broker."""
    manifest = yaml.safe_load((DEPLOY / "pod.yaml").read_text())
    if masked:
        del manifest["spec"]["containers"][0]["securityContext"]["procMount"]
    if refused_calls:
        (podman.home / "seccomp.json").write_text(json.dumps(
            {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": list(map(refusal, refused_calls))}))
        # podman 4.3 reads this in place of seccompProfile.
        manifest["metadata"]["annotations"] = {
            "container.seccomp.security.alpha.kubernetes.io/broker": "localhost/seccomp.json"}
    (podman.home / "changed.yaml").write_text(yaml.safe_dump(manifest))
    return Pod(podman, podman.home / "changed.yaml", SECRETS).start()


def refusal(call):
    rule = {"names": [call], "action": "SCMP_ACT_ERRNO"}
    if call == "clone":
        rule["args"] = [{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": CLONE_NEWUSER,
                         "valueTwo": CLONE_NEWUSER}]
    return rule


def assert_no_spawn(pod, *words):
    pod.spawn("work", "touch /workspace/ran").failed(125, *words)
    assert not (pod.volumes["workspace"].path / "ran").exists()


def test_the_agent_works_through_the_broker(pod):
    pod.start()
    assert pod.spawn("work", "echo $TOKEN").ok() == TOKENS["work.token"]
    pod.spawn("release", "true").failed(125, "release")

    pod.shell("agent", "umask 002; mkdir a; echo agent >a/file").ok()
    pod.spawn("work", "echo worker >>a/file; mkdir a/w; echo worker >a/w/file").ok()
    assert pod.shell("agent", "echo agent >>a/w/file; cat a/file a/w/file; rm -r a").ok().split() \
        == ["agent", "worker", "worker", "agent"]

    audit = pod.shell("broker", "cat /var/lib/spawnd/state/audit/*.jsonl").ok()
    records = list(map(json.loads, audit.splitlines()))
    assert {record["caller"]["uid"] for record in records[1:]} == {AGENT}
    assert [r["uid"] for r in records if r["event"] == "spawn"] == [BROKER, BROKER]
    assert [(r["profile"], r["reason"]) for r in records if r["event"] == "refusal"] \
        == [("release", "PROFILE_NOT_GRANTED")]
    assert "canary-" not in audit + pod.log()

    status = pod.exec("broker", "cat", "/proc/1/status").ok()
    assert "CapBnd:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    pod.podman("stop", "agent-broker").ok()
    assert pod.podman("wait", "agent-broker").ok() == "0"


def test_the_agent_reaches_no_secret_and_cannot_replace_the_socket(pod):
    pod.start()
    pod.shell("agent", """
        spawnctl run -p work -- sh -c 'touch up; exec sleep infinity' >/dev/null 2>&1 &
        until test -e up; do sleep 0.1; done""").ok()
    assert pod.shell("agent", SEARCH).ok() == ""
    control = pod.shell("broker", SEARCH).ok()
    assert all(token in control for token in TOKENS.values())
    assert f"/environ:{TOKENS['work.token']}" in control
    assert "spawnd" not in pod.shell("agent", "cat /proc/[0-9]*/comm").ok().split()

    pod.spawn("work", "cat /run/secrets/spawnd/release.token").failed(1, "No such file")
    pod.exec("agent", "rm", "/run/spawnd/broker.sock").failed(1, "Read-only")
    pod.exec("broker", "touch", "/run/spawnd/control").ok()


def test_the_kubelet_can_update_a_secret_and_the_policy(pod):
    pod.start()
    renewed = {name: canary() for name in TOKENS}
    pod.volumes["secrets"].project(renewed)
    assert pod.spawn("work", "echo $TOKEN").ok() == renewed["work.token"]
    changed = POLICY.replace('["work"]', '["release"]') + 'workspace.shared_with = ["work"]\n'
    pod.volumes["policy"].project({"policy.toml": changed})
    pod.exec("broker", "spawnctl", "--socket=/run/spawnd/broker.sock", "reload").ok()
    assert pod.spawn("release", "echo $TOKEN").ok() == renewed["release.token"]


def test_a_policy_in_a_config_map_is_refused(pod):
    pod.volumes["policy"].path.chmod(0o2777)  # Unlike a Secret's directory, it is not sticky.
    pod.start()
    assert pod.podman("wait", "agent-broker").ok() == "2"
    assert "/etc/spawnd: other users can write to it" in pod.log()


def test_a_masked_proc_refuses_the_spawn(podman):
    assert_no_spawn(changed_pod(podman, masked=True), "procMount: Unmasked")


def test_the_listed_system_calls_are_enough(podman):
    pod = changed_pod(podman, refused_calls=OTHER_CALLS)
    pod.spawn("work", "touch /workspace/ran").ok()
    assert (pod.volumes["workspace"].path / "ran").exists()


@pytest.mark.parametrize("call", NEEDED_CALLS)
def test_a_refused_system_call_refuses_the_spawn(podman, call):
    assert_no_spawn(changed_pod(podman, refused_calls=[call]), "Operation not permitted")
