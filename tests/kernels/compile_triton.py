"""Build every Triton kernel for two generations of GPU, with no GPU, and print its resources."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from codebooklearn.kernels.beam import cuda as beam
from codebooklearn.kernels.intersection import cuda as intersection
from codebooklearn.kernels.matvec import cuda as matvec
from codebooklearn.kernels.nearest import cuda as nearest
from codebooklearn.kernels.shift import cuda as shift
from codebooklearn.kernels.triplets import cuda as triplets

KERNELS = {
    "nearest bytes": (nearest, "*u8 *i8 *fp32 *i32 *fp32 i32 i32", nearest.tiling(136, 3, True)),
    "nearest floats": (
        nearest,
        "*fp32 *fp32 *fp32 *i32 *fp32 i32 i32",
        nearest.tiling(384, 1, False),
    ),
    "beam": (beam, "*u8 *i32 *i64 *i32 *u8 *i32 *fp32", beam.tiling(128, 8, 3)),
    "intersection": (intersection, "*i64 *i32 *fp32 *fp32 *fp32 i32 i32", intersection.TILING),
    "matvec": (matvec, "*i64 *i32 *fp32 *fp64 *fp64", matvec.tiling(5000)),
    "triplets": (
        triplets,
        "*i64 *i32 *fp32 *i64 *i64 *i64 *i64 *fp32 i32",
        triplets.TILING | {"STEPS": 14},
    ),
    "shift": (
        shift,
        "*fp32 *fp32 *fp32 *fp32 i32 i32 i32 fp32 fp32",
        shift.TILING | {"WIDTH": 128, "COLUMNS": 128},
    ),
}


def resources(module, types, tiling, capability):
    constants = {name: value for name, value in tiling.items() if name.isupper()}
    names = module.kernel.arg_names
    signature = dict.fromkeys(names, "constexpr") | dict(zip(names, types.split(), strict=False))
    built = triton.compile(
        ASTSource(module.kernel, signature, constants),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": tiling.get("num_warps", 4)},
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(built.asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    return {name: int(value) for name, value in re.findall(r"(REG|STACK):(\d+)", usage)} | {
        "SHARED": built.metadata.shared
    }


if __name__ == "__main__":
    print(
        json.dumps(
            {
                f"{name} sm_{capability}": resources(*kernel, capability)
                for name, kernel in KERNELS.items()
                for capability in (80, 90)
            }
        )
    )
