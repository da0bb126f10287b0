"""Starts one container of a Kubernetes manifest with podman, as the kubelet would.

Usage: pod.py WORK MANIFEST CONTAINER IMAGE [PODMAN-OPTION...] [-- ARGS...]

MANIFEST is a name under config/kubernetes. WORK/MANIFEST gets a folder for each volume; one that is
already there is left as it is.
ARGS replace the container's own.
"""

import os
import sys
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped, import-not-found, unused-ignore]

work, manifest, name, image, *options = sys.argv[1:]
volumes = Path(work, manifest)
objects: list[Any] = list(yaml.safe_load_all(Path(f"config/kubernetes/{manifest}.yaml").read_text()))
pod = next(o["spec"]["template"]["spec"] for o in objects if o["kind"] in ("Job", "Deployment"))
container = next(c for c in pod.get("initContainers", []) + pod["containers"] if c["name"] == name)
if "--" in options:
    split = options.index("--")
    options, container["args"] = options[:split], options[split + 1 :]

for volume in pod["volumes"]:
    folder = Path(volumes, volume["name"])
    if not folder.exists():
        folder.mkdir(parents=True)
        folder.chmod(0o777 if "emptyDir" in volume else 0o755)
        wanted = ("ConfigMap", volume.get("configMap", {}).get("name"))
        for source in (o for o in objects if (o["kind"], o["metadata"]["name"]) == wanted):
            for file, text in source["data"].items():
                (folder / file).write_text(text)

for mount in container.get("volumeMounts", []):
    mode = "ro" if mount.get("readOnly") else "rw"
    options.append(f"--volume={volumes}/{mount['name']}:{mount['mountPath']}:{mode}")

security = pod.get("securityContext", {}) | container["securityContext"]
options.append(f"--user={security['runAsUser']}")
options += [f"--cap-drop={c}" for c in security["capabilities"]["drop"]]
options += [f"--cap-add={c}" for c in security["capabilities"].get("add", [])]
if security.get("readOnlyRootFilesystem"):
    options += ["--read-only", "--read-only-tmpfs=false"]
if not security["allowPrivilegeEscalation"]:
    options.append("--security-opt=no-new-privileges")

words = [word.replace("$$", "$") for word in container.get("command", []) + container.get("args", [])]
if "command" in container:
    options.append(f"--entrypoint={words.pop(0)}")
os.execvp("podman", ["podman", "run", *options, image, *words])
