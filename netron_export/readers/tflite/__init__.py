"""TFLite (LiteRT) files."""

from netron_export.readers.tflite.graph import Source, read, read_file

__all__ = ["Source", "read", "read_file"]
