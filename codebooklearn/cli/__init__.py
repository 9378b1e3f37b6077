"""The commands: the only code that knows hydra or prints."""
