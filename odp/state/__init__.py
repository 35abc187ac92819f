"""Typed stored state and its migrations."""
