"""report.html, and its plots as functions for notebooks."""
