"""Conversion between files and arrays or plain records. It imports no geometry."""
