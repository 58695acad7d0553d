"""Readers: from a file, a folder or a file object to a Model."""

from modelconv.readers.detection import FROM_FORMATS, open_model
from modelconv.readers.identity import Identity, Kind, identify

__all__ = ["FROM_FORMATS", "Identity", "Kind", "identify", "open_model"]
