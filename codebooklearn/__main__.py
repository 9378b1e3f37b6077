from codebooklearn.cli.main import main

raise SystemExit(main())
