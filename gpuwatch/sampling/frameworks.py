"""Works out a process's frameworks, their versions and CUDA builds, from what it has mapped.

Nothing is imported or run, and of what is in a file, only text that matches a version pattern leaves this module.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

from gpuwatch.sampling.job_files import Files
from gpuwatch.sampling.snapshot import Framework

_VERSION = r"([0-9]{1,4}\.[0-9]{1,3}(?:\.[0-9]{1,3})?(?:(?:a|b|rc|\.dev|\.post)[0-9]{1,10})?(?:\+[a-z0-9.]{1,24})?)"
_CUDA = r"([0-9]{1,2}\.[0-9]{1,2})"
_CUDA_LIBRARY = re.compile(r"/lib(cuda|cudart|cublas|cudnn)(?:-[0-9a-f]+)?\.so")


def cuda_libraries(mapped: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(set(_CUDA_LIBRARY.findall("\n".join(mapped)))))


def find_frameworks(mapped: Collection[str], files: Files) -> tuple[Framework, ...]:
    listing = "\n".join(sorted(mapped))
    found = []
    for marker, describe in _KNOWN:
        if match := marker.search(listing):
            site_packages = listing[listing.rfind("\n", 0, match.start()) + 1 : match.start()]
            found.append(
                replace(describe(site_packages, listing, files), environment=_environment(site_packages, files))
            )
    return tuple(found)


def _environment(site: str, files: Files) -> str | None:
    prefix = _found(r"^(/[\w ./+@-]{1,200})/lib(?:64)?/python[0-9.]+t?/site-packages$", site)
    return prefix if prefix and "python" in (files.names(f"{prefix}/bin") or ()) else None


def _pytorch(site: str, listing: str, files: Files) -> Framework:
    text = files.read(f"{site}/torch/version.py")
    version, cuda = _assigned("__version__", _VERSION, text), _assigned("cuda", _CUDA, text)
    if "/libtorch_hip.so" in listing or "/libtorch_xpu.so" in listing:
        return Framework("PyTorch", version, "other")
    if cuda or "/libtorch_cuda" in listing or "/libc10_cuda.so" in listing:
        return Framework("PyTorch", version, "cuda", cuda)
    # A CUDA build maps libtorch_cuda a moment after libtorch_cpu, so its absence alone proves nothing.
    is_cpu_build = re.search(r"^cuda\b[^=\n]*=\s*None", text, re.MULTILINE)
    return Framework("PyTorch", version, "cpu" if is_cpu_build else None)


def _tensorflow(site: str, listing: str, files: Files) -> Framework:
    text = "".join(files.read(f"{site}/{top}/python/platform/build_info.py") for top in _TENSORFLOW_FOLDERS)
    version = _installed(r"(?:tensorflow|tf_nightly)(?:_cpu|_gpu|_rocm)?", files.names(site))
    if re.search(r"is_rocm_build\W+True", text):
        return Framework("TensorFlow", version, "other")
    if re.search(r"is_cuda_build\W+False", text):
        return Framework("TensorFlow", version, "cpu")
    if re.search(r"is_cuda_build\W+True", text):
        return Framework("TensorFlow", version, "cuda", _found(rf"cuda_version(?:_number)?\W+{_CUDA}", text))
    return Framework("TensorFlow", version)


def _jax(site: str, listing: str, files: Files) -> Framework:
    packages = files.names(site)
    version = _installed("jaxlib", packages) or _assigned("_version", _VERSION, files.read(f"{site}/jaxlib/version.py"))
    evidence = "\n".join([listing, *(packages or ())])
    if major := _found(r"(?:/xla_cuda|jax_cuda|jaxlib-[0-9.]+\+cuda)([0-9]{2})", evidence):
        return Framework("JAX", version, "cuda", major)
    if "/jaxlib/cuda/" in listing:
        return Framework("JAX", version, "cuda")
    if re.search(r"jax_rocm|xla_rocm|libtpu", evidence):
        return Framework("JAX", version, "other")
    return Framework("JAX", version, None if packages is None else "cpu")


def _named(name: str) -> Callable[[str, str, Files], Framework]:
    return lambda site, listing, files: Framework(name)


def _assigned(name: str, pattern: str, text: str) -> str | None:
    return _found(rf"""(?m)^{name}(?::[^=\n]{{1,40}})?\s*=\s*['"]{pattern}['"]""", text)


def _installed(distribution: str, packages: list[str] | None) -> str | None:
    return _found(rf"(?m)^{distribution}-{_VERSION}\.(?:dist|egg)-info$", "\n".join(sorted(packages or ())))


def _found(pattern: str, text: str) -> str | None:
    return match[1] if (match := re.search(pattern, text)) else None


_TENSORFLOW_FOLDERS = ("tensorflow", "tensorflow_core")
_KNOWN = (
    (re.compile(r"/jaxlib/"), _jax),
    (re.compile(r"/torch/(?:lib/libtorch|_C\.)"), _pytorch),
    (re.compile(r"/tensorflow(?:_core)?/(?:libtensorflow_|python/_pywrap_tensorflow)"), _tensorflow),
    (re.compile(r"/libmxnet\.so"), _named("MXNet")),
    (re.compile(r"/libpaddle\.so"), _named("PaddlePaddle")),
)
