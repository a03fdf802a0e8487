"""Commands that install a framework build which the driver can run."""

import re
import shlex

from gpuwatch.jobs.box import Job
from gpuwatch.sampling.snapshot import Driver, Framework

# By CUDA major version: the oldest driver that runs it, and the last releases whose default builds use it.
OLDEST_DRIVER = {10: 410, 11: 450, 12: 525, 13: 580}
_LAST_PYTORCH = {10: "1.12.1", 11: "2.0.1", 12: "2.10.0"}
_LAST_TENSORFLOW = {8: "1.4.1", 9: "1.12.3", 10: "2.3.4", 11: "2.14.1"}
_REINSTALL = "# Run this as its owner, in its environment, and restart the job:"
_UPGRADE_DRIVER = (
    "# This driver is too old for current builds. Ask the admin to upgrade it, then reinstall the framework."
)


def major(version: str | None) -> int | None:
    return _numbers(version)[0] if version else None


def named(framework: Framework) -> str:
    return f"{framework.name} {framework.version}" if framework.version else framework.name


def driver_limit(driver: Driver) -> str:
    branch = f"driver {major(driver.version)}" if driver.version else "the driver"
    return f"{branch} runs CUDA up to {driver.cuda}" if driver.cuda else f"{branch} is loaded"


def python_of(job: Job) -> str:
    """The job's own interpreter where it is known, so that pip changes the right environment."""
    if job.profile.framework and job.profile.framework.environment:
        return shlex.quote(f"{job.profile.framework.environment}/bin/python")
    first = next(iter(job.profile.main.process.argv), "")
    return shlex.quote(first) if re.fullmatch(r"/.{0,200}/python[0-9.]*", first) else "python"


def gpu_build(job: Job, framework: Framework, driver: Driver) -> str:
    """Replaces the framework with a CUDA build, of the same version where the driver allows."""
    pip, cuda = f"{python_of(job)} -m pip", major(driver.cuda)
    release = framework.version.partition("+")[0] if framework.version else None
    if framework.name == "PyTorch":
        lines = _pytorch(pip, release, cuda)
    elif framework.name == "TensorFlow":
        lines = _tensorflow(pip, release, cuda)
    elif framework.name == "JAX":
        lines = _jax(pip, release, cuda)
    else:
        return f"# Install the CUDA build of {framework.name}, and restart the job."
    return "\n".join([_REINSTALL, *lines]) if lines else _UPGRADE_DRIVER


def cuda_libraries(job: Job, framework: Framework, driver: Driver) -> str:
    if framework.name == "TensorFlow" and framework.version and _numbers(framework.version) < (2, 14):
        toolkit = f"cudatoolkit={framework.cuda}" if framework.cuda else "cudatoolkit"
        return (
            f"# The start of its log names each library that failed to load.\n{_REINSTALL}\n"
            f"conda install -c conda-forge {toolkit} cudnn\n"
            'export LD_LIBRARY_PATH="$CONDA_PREFIX/lib:$LD_LIBRARY_PATH"'
        )
    return gpu_build(job, framework, driver)


def _pytorch(pip: str, release: str | None, cuda: int | None) -> list[str]:
    if cuda is not None and cuda < min(_LAST_PYTORCH):
        return []
    last = _LAST_PYTORCH.get(cuda or 0)
    lines = [f"{pip} uninstall -y torch"]
    if last and (not release or _numbers(release) > _numbers(last)):
        note = f"# {last} is the last default build for CUDA {cuda}. pytorch.org/get-started lists others."
        return [*lines, f"{pip} install torch=={last}", note]
    return [*lines, f"{pip} install torch{_pin(release)}"]


def _tensorflow(pip: str, release: str | None, cuda: int | None) -> list[str]:
    numbers = _numbers(release) if release else (99,)
    if (last := _LAST_TENSORFLOW.get(cuda or 0)) and numbers > _numbers(last):
        if numbers[0] != _numbers(last)[0]:
            return []  # a program for TensorFlow 2 would not run on 1
        release, numbers = last, _numbers(last)
    package = "tensorflow-gpu" if numbers < (2, 1) else "tensorflow" if numbers < (2, 14) else "tensorflow[and-cuda]"
    return [f"{pip} uninstall -y tensorflow tensorflow-cpu", f"{pip} install {shlex.quote(package + _pin(release))}"]


def _jax(pip: str, release: str | None, cuda: int | None) -> list[str]:
    if cuda is not None and cuda < 12:
        return []
    extra = 13 if cuda and cuda >= 13 and (not release or _numbers(release) >= (0, 7, 1)) else 12
    pin = _pin(release) if release and _numbers(release) >= (0, 4, 26) else ""
    return [f"{pip} install --upgrade 'jax[cuda{extra}]{pin}'"]


def _pin(release: str | None) -> str:
    """Nightly and vendor builds have versions that no index offers."""
    return f"=={release}" if release and re.fullmatch(r"[0-9.]+", release) else ""


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version)[:3]) or (0,)
