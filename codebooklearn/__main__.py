from codebooklearn.cli.main import run

raise SystemExit(run())
