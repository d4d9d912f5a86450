"""A pod under `podman kube play`, with the parts of a kubelet's work that podman 4.3 leaves out."""

import json
import os
import pathlib
import sys

import yaml

from .waiting import wait_for

# podman 4.3 ignores procMount. This hook does what Unmasked asks, for the uids that it is given.
UNMASK = """
import json, sys
spec = json.load(sys.stdin)
if str(spec["process"]["user"]["uid"]) in sys.argv[1:]:
    for key in ("maskedPaths", "readonlyPaths"):
        paths = spec["linux"].get(key, [])
        spec["linux"][key] = [path for path in paths if not path.startswith("/proc/")]
json.dump(spec, sys.stdout)
"""


class Volume:
    """A directory as the kubelet makes it for a pod with an fsGroup. `owner` is (uid, gid)."""

    def __init__(self, path, owner, mode):
        self.path, self.owner, self.versions = path, owner, 0
        self._own(path, mode)

    def project(self, files):
        """Fills or updates a Secret or ConfigMap: each name is a link through `..data`."""
        self.versions += 1
        version = self.path / f"..version_{self.versions}"
        version.mkdir()
        self._own(version, 0o2755)
        for name, text in files.items():
            (version / name).write_text(text)
            self._own(version / name, 0o644)
            self._link(name, f"..data/{name}")
        self._link("..data", version.name)

    def _link(self, name, target):
        link = self.path / "..new"
        link.symlink_to(target)
        os.lchown(link, *self.owner)
        link.replace(self.path / name)

    def _own(self, path, mode):
        os.chown(path, *self.owner)
        path.chmod(mode)


class Pod:
    def __init__(self, podman, manifest, secrets):
        """Creates the pod of the file `manifest`. `secrets` has the files of each Secret."""
        self.podman = podman
        pod = yaml.safe_load(manifest.read_text())
        self.name, self.spec = pod["metadata"]["name"], pod["spec"]
        self.volumes = {}
        self._honour_proc_mount()
        (podman.home / "secrets.yaml").write_text(yaml.safe_dump_all(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}} for name in secrets))
        podman("kube", "play", podman.home / "secrets.yaml").ok()
        podman("kube", "play", "--network=none", "--start=false",
               f"--seccomp-profile-root={podman.home}", manifest).ok()
        infra = podman("pod", "inspect", "--format={{.InfraContainerID}}", self.name).ok()
        podman("start", infra).ok()
        # podman sets a volume's owner and mode at this step, so ours must come after it.
        podman("init", *(f"{self.name}-{c['name']}" for c in self.spec["containers"])).ok()
        self._fill_volumes(infra, secrets)

    def start(self):
        self.podman("pod", "start", self.name).ok()
        wait_for(lambda: (self.volumes["socket"].path / "broker.sock").exists() or self.log(),
                 "the broker to listen or complain")
        return self

    def log(self):
        return self.podman("logs", f"{self.name}-broker").err

    def exec(self, container, *command):
        return self.podman("exec", f"{self.name}-{container}", *command)

    def shell(self, container, script):
        return self.exec(container, "sh", "-ec", script)

    def spawn(self, profile, script):
        return self.exec("agent", "spawnctl", "run", "-p", profile, "--", "sh", "-ec", script)

    def _honour_proc_mount(self):
        contexts = [container["securityContext"] for container in self.spec["containers"]]
        uids = [str(c["runAsUser"]) for c in contexts if c.get("procMount") == "Unmasked"]
        (self.podman.home / "hooks/unmask.json").write_text(json.dumps({
            "version": "1.0.0", "stages": ["precreate"], "when": {"always": True},
            "hook": {"path": sys.executable, "args": [sys.executable, "-Sc", UNMASK, *uids]}}))

    def _fill_volumes(self, infra, secrets):
        """podman 4.3 ignores fsGroup, and neither decodes a Secret nor maps its owner."""
        mappings = self.podman("inspect", "--format={{json .HostConfig.IDMappings}}", infra).ok()
        uid, gid = (int(json.loads(mappings)[key][0].split(":")[1]) for key in ("UidMap", "GidMap"))
        owner = (uid, gid + self.spec["securityContext"]["fsGroup"])
        for volume in self.spec["volumes"]:
            secret = volume.get("secret", {}).get("secretName")
            path = pathlib.Path(self.podman.home, "storage/volumes", secret or volume["name"])
            made = Volume(path / "_data", owner, 0o3777 if secret else 0o2777)
            if secret:
                made.project(secrets[secret])
            self.volumes[volume["name"]] = made
