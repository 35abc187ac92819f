"""A dlt resource. A real one would call an API; this one reads a file, so that the example needs no network."""

import json
from pathlib import Path

import dlt


@dlt.resource
def artworks(path):
    yield json.loads(Path(path).read_text(encoding="utf-8"))
