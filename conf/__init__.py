"""The YAML that hydra composes. It must be a package for `pkg://` to find it."""
