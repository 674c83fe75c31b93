"""Does a kubelet's part: runs a workload's container as a process, with its arguments, variables and volumes.

A volume becomes a folder, and its mount path is rewritten wherever it is named. It listens on loopback.
"""

import base64
import contextlib
import re
import sys
from urllib.parse import urlsplit

from support.agents import logged, started
from support.chart import NAMESPACE

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# The image's entry point, with the one path that is fixed in a library moved like the others.
_ENTRYPOINT = """
import sys
from lightkube import KubeConfig
from railwatch.agent.cli.main import main
KubeConfig.from_service_account.__func__.__defaults__ = (sys.argv.pop(1),)
main()
"""


class Pod:
    def __init__(self, kube, workload, folder, node):
        own = kube.get(workload)["spec"]
        self.spec = own["template"]["spec"]
        claims = [claim["metadata"]["name"] for claim in own.get("volumeClaimTemplates", ())]
        (self.container,) = self.spec["containers"]
        self.folder, self._node = folder, node
        self._server = urlsplit(kube.url)
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]} | {name: {} for name in claims}
        self.persistent = [
            each["mountPath"] for each in self.container["volumeMounts"] if each["name"] in claims
        ]
        self._mounts = {
            mount["mountPath"]: _files(kube, volumes[mount["name"]])
            for mount in self.container["volumeMounts"]
        }
        if self.spec.get("automountServiceAccountToken", True):
            token = kube.token_of(self.spec["serviceAccountName"])
            self._mounts[ACCOUNT] = {
                "token": token,
                "ca.crt": kube.authority.read_text(),
                "namespace": NAMESPACE,
            }
        for mount, files in self._mounts.items():
            self.path(mount).mkdir(parents=True)
            for name, text in files.items():
                (self.path(mount) / name).write_text(self._moved(text))

    def path(self, inside):
        return self.folder / inside.lstrip("/")

    @property
    def env(self):
        fields = {"spec.nodeName": self._node}
        own = {
            each["name"]: self._moved(each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]])
            for each in self.container["env"]
        }
        server = {
            "KUBERNETES_SERVICE_HOST": self._server.hostname,
            "KUBERNETES_SERVICE_PORT": str(self._server.port),
        }
        return own | server | {"TMPDIR": str(self.path("/tmp"))}

    def command(self, *arguments):
        return [sys.executable, "-P", "-c", _ENTRYPOINT, self.path(ACCOUNT), *map(self._moved, arguments)]

    @contextlib.contextmanager
    def running(self, *flags):
        self.log = self.folder / "log"
        command = [*self.command(*self.container["args"]), "--listen=127.0.0.1:0", *flags]
        with started(command, self.log, env=self.env) as self.process:
            self.port = int(logged(self.process, self.log, r"listening on https?://127.0.0.1:(\d+)/")[1])
            yield self
        assert "Traceback" not in self.log.read_text()

    def probe_url(self, kind):
        probe = self.container[f"{kind}Probe"]["httpGet"]
        return f"{probe['scheme'].lower()}://127.0.0.1:{self.port}{probe['path']}"

    def _moved(self, text):
        return re.sub("|".join(map(re.escape, self._mounts)), lambda match: str(self.path(match[0])), text)


def _files(kube, volume):
    if "configMap" in volume:
        return kube.get(f"configmaps/{volume['configMap']['name']}")["data"]
    if "secret" in volume:
        data = kube.get(f"secrets/{volume['secret']['secretName']}")["data"]
        return {name: base64.b64decode(text).decode() for name, text in data.items()}
    return {}
