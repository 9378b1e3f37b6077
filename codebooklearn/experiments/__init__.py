"""The protocols of the two papers. Each is a function from a `Setup` to `Findings`."""
