from types import SimpleNamespace

import pytest

from codebooklearn.cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a scratch folder, and check its status."""
    monkeypatch.chdir(tmp_path)

    def command(*words, status=0):
        code, (out, err) = main(words), capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return command
