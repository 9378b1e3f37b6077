"""`doctor`: what is installed, and whether this machine's kernels give the right answers."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distributions

import torch

import codebooklearn
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import print_table
from codebooklearn.core.cards import is_supported, why_unsupported
from codebooklearn.core.devices import CPU
from codebooklearn.core.errors import InputError
from codebooklearn.kernels.selfcheck import agrees, primitives_on
from codebooklearn.kernels.variants import has_variant, using
from codebooklearn.kernels.verdicts import keep_verdict, kernel_agrees, last_line, runs_triton
from codebooklearn.storage.folders import check_files, load

Check = tuple[str, str, Callable[[], bool]]
"""What is checked, what it runs as, and a function that says whether it is right."""

_PACKAGES = {
    "faiss-cpu",
    "hydra-core",
    "kornia",
    "numba",
    "numpy",
    "pillow",
    "scikit-learn",
    "torch",
    "triton",
}


def doctor(*, model: Text | None = None) -> None:
    if model is None:
        _check_machine()
    elif check_files(model):
        print(f"every file of {model} matches its checksum")
    else:
        load(model, "cpu")
        print(f"{model} opens, but format 1 has no checksums: load it and save it to add them")


def _check_machine() -> None:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    devices = [CPU, *(torch.device("cuda", index) for index in gpus)]
    print_table(["package", "version"], versions().items())
    print()
    print_table(["device", "hardware"], ([device, describe(device)] for device in devices))
    print()
    rows = []
    for device in devices:
        if device != CPU and not is_supported(device.index):
            rows.append(["torch", str(device), "", f"FAILED: {why_unsupported(device.index)}"])
            continue
        for name, runs_as, check in _checks(device):
            rows.append([name, str(device), runs_as, _outcome(check)])
    print_table(["check", "device", "runs as", "result"], rows)
    if n_failed := sum(row[-1] != "ok" for row in rows):
        raise InputError(
            f"{n_failed} of the checks failed. A Triton kernel that fails is "
            "never used; for anything else, avoid that device, and report this output"
        )


def _checks(device: torch.device) -> Iterator[Check]:
    """Every form of every primitive that can run on this device, and the libraries' own code."""
    for name in primitives_on(device):
        if device == CPU:
            yield name, "numba", partial(agrees, name, device)
            continue
        yield name, "torch", partial(_plain_form_agrees, name, device)
        if has_variant(name, "cuda") and runs_triton(device):
            yield name, "Triton", partial(_kept, name, device, partial(kernel_agrees, name, device))
    yield "linear algebra", "torch", partial(_linear_algebra_is_right, device)


def _outcome(check: Callable[[], bool]) -> str:
    try:
        return "ok" if check() else "WRONG"
    except Exception as error:  # whatever it is, the remaining checks are still worth seeing
        return f"FAILED: {last_line(error)}"


def _kept(name: str, device: torch.device, check: Callable[[], bool]) -> bool:
    """Check afresh, and replace the verdict that this machine has kept."""
    keep_verdict(name, device, is_right := check())
    return is_right


def _plain_form_agrees(name: str, device: torch.device) -> bool:
    with using("plain"):
        return agrees(name, device)


def _linear_algebra_is_right(device: torch.device) -> bool:
    """The factorisations that ridge, the metrics and verification use."""
    identity = torch.eye(40, dtype=torch.float64, device=device)
    rows = torch.arange(1600.0, dtype=torch.float64, device=device).view(40, 40).sin()
    matrix = rows @ rows.T + identity
    values, vectors = torch.linalg.eigh(matrix)
    inverses = [
        torch.cholesky_solve(identity, torch.linalg.cholesky(matrix)),
        torch.linalg.solve(matrix.expand(3, 40, 40), identity[None])[2],
        vectors / values @ vectors.T,
    ]
    return all(torch.allclose(matrix @ inverse, identity, atol=1e-9) for inverse in inverses)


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
