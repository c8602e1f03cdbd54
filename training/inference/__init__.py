"""Using a finished run: predicting, evaluating, exporting to ONNX and serving. Nothing here imports the trainer."""

import os

# onnxruntime sends telemetry to its makers unless this is set before it is imported. Only this package imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
