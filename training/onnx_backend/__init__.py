"""Exporting a run to ONNX, and running the export."""
