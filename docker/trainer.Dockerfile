# The trainer. torch's Linux wheel carries its own CUDA libraries; the host needs the NVIDIA container toolkit.
# docker build --file docker/trainer.Dockerfile --tag cagbert-trainer .
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface NUMBA_CACHE_DIR=/cache/numba
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

WORKDIR /src
COPY pyproject.toml requirements.txt README.md ./
COPY cagbert cagbert
COPY kg kg
COPY pipeline pipeline
COPY training training
RUN pip install --constraint requirements.txt ".[train,onnx,serve]" \
    && NUMBA_CACHE_DIR="" cagbert compile \
    && useradd --create-home --uid 1000 cagbert \
    && install --directory --owner cagbert /cache /data

USER 1000
WORKDIR /data
CMD ["cagbert", "train", "--help"]
