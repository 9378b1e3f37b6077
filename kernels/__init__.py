"""The hot primitives: tensors in, tensors out.

Each folder's `__init__.py` holds the plain torch form, which runs anywhere and defines the result.
Beside it, `cpu.py` (numba) and `cuda.py` (Triton) hold a faster function of the same name.
"""
