"""Build the wheel from the sdist, compare it with the tree, and run the demo from it elsewhere."""

import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def expected_files() -> set[str]:
    listed = subprocess.check_output(
        ["git", "ls-files", "codebooklearn", "kernels", "conf"], cwd=ROOT, text=True
    )
    names = [
        name
        for name in listed.splitlines()
        if (ROOT / name).is_file() and not name.endswith("README.md")
    ]
    return {
        name if name.startswith("codebooklearn/") else f"codebooklearn/{name}" for name in names
    }


def main(scratch: Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "build", "--quiet", "--outdir", scratch, ROOT], check=True
    )
    (wheel,) = scratch.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    if different := packed ^ expected_files():
        sys.exit(f"in only one of the wheel and the tree: {sorted(different)}")

    # The new environment borrows this one's dependencies, but not its editable install.
    venv.create(home := scratch / "environment", with_pip=True)
    subprocess.run(
        [home / "bin/pip", "install", "--quiet", "--no-deps", "--no-index", wheel], check=True
    )
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([home / "bin/codebooklearn", "demo"], cwd=scratch, check=True)
    print(f"the wheel holds the tree's {len(packed)} files, and its demo runs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
