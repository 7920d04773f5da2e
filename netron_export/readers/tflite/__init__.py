"""TFLite (LiteRT) files."""

from netron_export.readers.tflite.graph import Source, read_bytes, read_file

__all__ = ["Source", "read_bytes", "read_file"]
