"""`doctor`: what is installed, and whether this machine's kernels give the right answers."""

import platform
from importlib.metadata import distributions

import torch

import codebooklearn
from codebooklearn.cli.terminal import print_table
from codebooklearn.core.devices import CPU
from codebooklearn.core.errors import InputError
from codebooklearn.kernels.dispatch import variant_for
from codebooklearn.kernels.selfcheck import agrees, primitives_on

_PACKAGES = {
    "faiss-cpu",
    "faiss-gpu",
    "hydra-core",
    "kornia",
    "numba",
    "numpy",
    "pillow",
    "scikit-learn",
    "torch",
    "triton",
}
_VARIANTS = {"cpu": "numba", "cuda": "Triton", "plain": "torch"}


def doctor() -> None:
    import faiss

    devices = [CPU, *(torch.device("cuda", index) for index in range(torch.cuda.device_count()))]
    print_table(["package", "version"], versions().items())
    print()
    print_table(["device", "hardware"], ([device, describe(device)] for device in devices))
    print(f"faiss can use {faiss.get_num_gpus()} GPUs\n")
    verdicts = {
        (name, device): agrees(name, device) for device in devices for name in primitives_on(device)
    }
    rows = [
        [name, device, _runs_as(name, device), "ok" if is_right else "WRONG"]
        for (name, device), is_right in verdicts.items()
    ]
    print_table(["kernel", "device", "runs as", "against the plain form on the CPU"], rows)
    if not all(verdicts.values()):
        raise InputError(
            "some kernels are wrong on this machine: do not use that device, and report this output"
        )


def versions() -> dict[str, str]:
    installed = {package.name.lower(): package.version for package in distributions()}
    ours = {"codebooklearn": codebooklearn.__version__, "python": platform.python_version()}
    return ours | {name: installed[name] for name in sorted(_PACKAGES & set(installed))}


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    from llvmlite.binding import get_host_cpu_name

    return (
        f"{get_host_cpu_name()}, {torch.backends.cpu.get_cpu_capability()}, "
        f"{torch.get_num_threads()} threads"
    )


def _runs_as(primitive: str, device: torch.device) -> str:
    return _VARIANTS[variant_for(f"codebooklearn.kernels.{primitive}", device)]
