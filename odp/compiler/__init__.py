"""Workflow entries to an immutable asset graph."""
