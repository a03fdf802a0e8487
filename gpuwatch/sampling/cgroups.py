"""Tells from /proc/PID/cgroup, v1 or v2, which scheduler, container or service a process belongs to."""

import re
from functools import lru_cache

from gpuwatch.sampling.snapshot import Placement
from gpuwatch.text import printable

_SLURM = re.compile(r"slurm[^/\n]*/(?:uid_[0-9]+/)?(?:job_([0-9]+)|(s[0-9A-HJKMNP-TV-Z]{13}))(?:/|$)", re.MULTILINE)
_POD = re.compile(r"kubepods.*?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_CONTAINER = re.compile(r"(?<!conmon)[-/:]([0-9a-f]{64})(?:\.scope|/|$)", re.MULTILINE)
_SERVICE = re.compile(r"/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+)\.service(?:/|$)", re.MULTILINE)


@lru_cache(maxsize=512)
def parse_cgroup(text: str) -> Placement:
    slurm, pod, container, service = (pattern.search(text) for pattern in (_SLURM, _POD, _CONTAINER, _SERVICE))
    return Placement(
        slurm_job=slurm[1] or slurm[2] if slurm else None,
        pod_uid=pod[1].replace("_", "-") if pod else None,
        container_id=container[1] if container else None,
        service=printable(service[1]) if service else None,
    )
