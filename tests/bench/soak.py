"""Twenty real minutes of process churn under 50 clients: python -m tests.bench.soak [MINUTES]. Needs root."""

import asyncio
import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.bench.month import growth
from tests.support.daemon import daemon_in_box, quick_config

CLIENTS, THINK_S = 50, 0.5
JOB_EVERY_S, JOB_LASTS_S = 2, 40
PATHS = ("/metrics", "/api/v1/alerts", "/api/v1/jobs", "/api/v1/gpus", "/api/v1/alerts?state=resolved&limit=20", "/")
SLACK = {"rss_mib": 0.05, "descriptors": 0.2, "threads": 0.5, "series": 0.2}


def churning_case(seconds):
    """Every other job is stranded. Each has two loaders, and all three end together."""
    text = 'title = "churn"\n[[gpu]]\ncount = 8\nname = "A100"\nmemory_mib = 81920\n'
    text += '[[process]]\nid = "other"\ncount = 500\nargv = ["agent"]\nfiller = true\n'
    for number in range(seconds // JOB_EVERY_S + 30):
        starts, first = 1 + number * JOB_EVERY_S, number % 4 * 2
        common = f'argv = ["python", "train.py"]\nstack = "torch-cuda"\nends_s = {starts + JOB_LASTS_S}\n'
        uses = f"{{index = {first}, memory_mib = 9000, sm = 19}}, "
        uses += f"{{index = {first + 1}, memory_mib = 900, sm = {number % 2 * 19}}}"
        text += f'[[process]]\nid = "j{number}"\n{common}starts_s = {starts}\ncpu = 1.0\ngpus = [{uses}]\n'
        text += f'[[process]]\nid = "l{number}"\n{common}parent = "j{number}"\ncount = 2\nrole = "data-worker"\n'
    return text


async def client(url, number, statuses):
    async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30) as http:
        for path in itertools.islice(itertools.cycle(PATHS), number, None):
            try:
                statuses[(await http.get(path)).status_code] += 1
            except httpx.HTTPError as error:
                statuses[type(error).__name__] += 1
            await asyncio.sleep(THINK_S)


def figures(api):
    [daemon] = [one for one in psutil.Process(api.box.process.pid).children(True) if _is_daemon(one)]
    samples = [sample for family in text_string_to_metric_families(api.metrics()) for sample in family.samples]
    values = {sample.name: sample.value for sample in samples}
    return {
        "rss_mib": sum(one.memory_info().rss for one in (daemon, *daemon.children())) / 2**20,
        "descriptors": daemon.num_fds(),
        "threads": daemon.num_threads(),
        "series": len(samples),
        "samples": values["gpuwatch_samples_total"],
        "late_or_failed": values["gpuwatch_late_samples_total"] + values["gpuwatch_sample_failures_total"],
        "store_mib": sum(path.stat().st_size for path in (api.box.folder / "data").iterdir()) / 2**20,
    }


def _is_daemon(process):
    try:
        return process.name() == "gpuwatch"
    except psutil.NoSuchProcess:
        return False


async def soak(api, minutes):
    statuses, rows = Counter(), []
    clients = [asyncio.create_task(client(api.url, number, statuses)) for number in range(CLIENTS)]
    for minute in range(1, minutes + 1):
        await asyncio.sleep(60)
        rows.append(await asyncio.to_thread(figures, api))
        print(f"minute {minute:2}:", *(f"{name} {value:.4g}" for name, value in rows[-1].items()), sep="  ", flush=True)
    for task in clients:
        task.cancel()
    return statuses, rows


def main(minutes=20):
    config = quick_config("10s", "5s") + "[patience]\nstartup_grace = 0\n[notify]\ndry_run = true"
    with tempfile.TemporaryDirectory() as folder:
        (case := Path(folder, "churn.toml")).write_text(churning_case(60 * minutes))
        with daemon_in_box(case, config) as api:
            statuses, rows = asyncio.run(soak(api, minutes))
            alerts = len(api.json("/api/v1/alerts", state="resolved", limit=1000)["alerts"])
    grown = growth(rows[minutes // 4], rows[-1], SLACK)
    late = rows[-1]["late_or_failed"]
    print(f"replies: {dict(statuses)}; {alerts} alerts; {late:g} late or failed looks; grew: {grown or 'nothing'}")
    return int(bool(grown or late or set(statuses) != {200}))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
