"""What cannot be done on some operating systems."""

import sys


def faiss_is_safe() -> bool:
    """Tell whether faiss may be loaded into this process.

    On macOS, the wheels of faiss and torch each bring their own OpenMP runtime. Merely importing
    faiss is reported to crash torch's threads (pytorch/pytorch#149201), so limiting faiss to one
    thread would not be enough.
    """
    return sys.platform != "darwin"
