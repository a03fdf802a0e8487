import subprocess
import sys
from pathlib import Path

from tests.support.daemon import Daemon, wait_until


def test_no_request_gets_a_server_error_or_a_reply_outside_the_schema(tmp_path):
    with Daemon(tmp_path, config='[access]\ntoken = "let-me-in"') as demo:
        wait_until(demo.firing)
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{demo.url}/openapi.json"]
        command += ["--checks", "not_a_server_error,response_schema_conformance,status_code_conformance"]
        command += ["--header", "Authorization: Bearer let-me-in", "--seed", "1", "--max-examples", "25"]
        command += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env={"NO_COLOR": "1"})
        assert result.returncode == 0, result.stdout[-6000:]
        assert "Traceback" not in demo.log
