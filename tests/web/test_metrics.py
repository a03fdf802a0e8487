import os
import re
import subprocess
from pathlib import Path

from gpuwatch import __version__
from gpuwatch.web import metrics
from tests.support.board import StillDaemon
from tests.support.daemon import Daemon, need_program, wait_until
from tests.support.scenes import on, process, scene

GOLDEN = Path(__file__).with_name("golden.prom")
STRANDED = process("python train.py --private-idea", gpus=[on(0, 95), on(1)])


def page_of(folder, box, seconds=130):
    daemon = StillDaemon(folder, box)
    daemon.run(seconds)
    return daemon.http.get("/metrics").text


def test_the_page_is_the_golden_one(tmp_path):
    """After adding a metric: UPDATE_GOLDEN=1 make test. Never rename or remove one."""
    on_the_cpu = process("python fit.py", "cpu", stack="torch-cpu", uid=1001)
    daemon = StillDaemon(tmp_path, scene(STRANDED, on_the_cpu, gpus=[{}, {"xid": [[20, 0], [9999, 31]]}]))
    daemon.run(130)
    daemon.client(uid=0).post("/api/v1/silences", json={"gpu": 1, "duration": "1h", "comment": "known"})
    page = daemon.http.get("/metrics").text.replace(f'version="{__version__}"', 'version="any"')
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(page)
    assert page == GOLDEN.read_text()
    assert "private-idea" not in page


def test_the_real_page_passes_promtool_and_is_all_in_the_manual(tmp_path):
    promtool = need_program("promtool")
    with Daemon(tmp_path) as demo:
        wait_until(demo.firing)
        pages = demo.metrics(), GOLDEN.read_text()
    for page in pages:
        result = subprocess.run([promtool, "check", "metrics"], input=page, capture_output=True, text=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    assert set(re.findall(r"`(gpuwatch_\w+)", manual)) == set(re.findall(r"# TYPE (gpuwatch_\w+)", "".join(pages)))


def test_a_dead_job_leaves_no_series(tmp_path):
    assert 'job_id="j' in page_of(tmp_path / "alive", scene(STRANDED))
    assert "job_id" not in page_of(tmp_path / "dead", scene(STRANDED | {"ends_s": 130}), 160)


def test_hostile_names_stay_inside_their_label(tmp_path):
    page = page_of(tmp_path, scene(STRANDED | {"argv": ["python", 'a"} 1\nevil{\\\udcff\x1b.py']}))
    assert 'name="a\\"} 1 evil{\\\\\ufffd\ufffd.py"' in page


def test_beyond_a_cap_the_largest_are_kept_and_the_rest_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_PROCESSES", 1)
    page = page_of(tmp_path, scene(*(process("python a.py", f"j{n}", gpus=[on(0, 30, n)]) for n in (100, 300, 200))))
    assert [float(value) / 2**20 for value in re.findall(r"process_gpu_memory_bytes\{.*\} (\S+)", page)] == [300]
    assert 'gpuwatch_series_left_out{of="processes"} 2.0' in page
