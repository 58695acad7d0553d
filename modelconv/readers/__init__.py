"""Readers: from a file, a folder or a file object to a Model."""

from modelconv.readers.detection import open_model
from modelconv.readers.identity import Identity, Kind, identify

__all__ = ["Identity", "Kind", "identify", "open_model"]
