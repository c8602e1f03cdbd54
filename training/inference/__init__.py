"""Exporting a run to ONNX, and running the export. Only this package imports onnxruntime."""

import os

# onnxruntime sends telemetry to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
