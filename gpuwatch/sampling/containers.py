"""Names containers and pods from the files that Docker and the kubelet keep. No API, and no token."""

import re

from gpuwatch.sampling.job_files import Files
from gpuwatch.sampling.snapshot import Placement

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}"
_DNS_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"


def docker_name(placement: Placement, host: Files) -> str | None:
    if placement.pod_uid or not placement.container_id:
        return None
    config = host.read(f"/var/lib/docker/containers/{placement.container_id}/config.v2.json")
    return match[1] if (match := re.search(rf'"Name":\s*"/({_NAME})"', config)) else None


def pod_names(placement: Placement, hostname: str | None, host: Files, own: Files) -> tuple[str | None, str | None]:
    """The pod's name and namespace. `own` is the pod's view of the files."""
    if not placement.pod_uid:
        return None, None
    for name in host.names("/var/log/pods") or ():
        if match := re.fullmatch(rf"({_DNS_NAME})_({_DNS_NAME})_{placement.pod_uid}", name):
            return match[2], match[1]
    for name in host.names("/var/log/containers") or ():
        if match := re.fullmatch(rf"({_DNS_NAME})_({_DNS_NAME})_.+-{placement.container_id}\.log", name):
            return match[1], match[2]
    # The file named `namespace` is a link into a dated folder, and links are not followed.
    account = "/run/secrets/kubernetes.io/serviceaccount"
    texts = (own.read(f"{account}/{folder}/namespace") for folder in (own.names(account) or ())[:8])
    return hostname, next((text for text in texts if re.fullmatch(r"[a-z0-9-]{1,63}", text)), None)
