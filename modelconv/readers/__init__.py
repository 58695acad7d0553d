"""Readers: from a file, a folder or a file object to a Model."""

from modelconv.readers.detection import open_model

__all__ = ["open_model"]
