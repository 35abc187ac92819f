"""YAML files to pydantic models with source locations."""
