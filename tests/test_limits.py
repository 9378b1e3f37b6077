import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import resource, struct, zlib
import numpy as np
from PIL import Image
import codebooklearn as cl

def refused(work):
    try:
        work()
    except cl.InputError as error:
        print(error)

Image.new("L", (12_000, 8_400), 90).save("large.jpg")
Image.new("L", (1, 1)).save("huge.png")
png = bytearray(open("huge.png", "rb").read())
png[16:24] = struct.pack(">II", 90_000, 90_000)
png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
open("huge.png", "wb").write(png)
cl.ImageClassifier, cl.solve_triplet_qp

held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 2**29,) * 2)
print(cl.read_image("large.jpg", 320).shape)
refused(lambda: cl.read_image("huge.png"))
refused(lambda: cl.KMeansCodebook(10**10).fit([[0]]))
refused(lambda: cl.ImageClassifier(levels=30).fit(["large.jpg"] * 2, [0, 1]))
refused(lambda: cl.CodewordWeights(n_triplets=10**10).fit([[1]] * 4, [0, 0, 1, 1]))
refused(lambda: cl.solve_triplet_qp([[1]], np.broadcast_to(0, (10**10, 3)), 1))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_limits_are_refused_with_half_a_gigabyte_to_spare(tmp_path):
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parent.parent)!r})" + SCRIPT
    lines = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).splitlines()
    for line, expected in zip(
        lines,
        ["(224, 320, 3)", "huge.png", "n_words", "levels", "n_triplets", "triplets"],
        strict=True,
    ):
        assert expected in line
