# Each image is a target: docker build --file docker/Dockerfile --target server --tag cagbert-server .
FROM python:3.11-slim-bookworm AS base

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface NUMBA_CACHE_DIR=/cache/numba

WORKDIR /src
COPY pyproject.toml requirements.txt README.md ./
COPY cagbert cagbert
COPY kg kg
COPY pipeline pipeline
COPY training training
RUN pip install --constraint requirements.txt . \
    && NUMBA_CACHE_DIR="" cagbert compile \
    && useradd --create-home --uid 1000 cagbert \
    && install --directory --owner cagbert /cache /data
WORKDIR /data


# Injection, and Dask's scheduler and workers. It has no torch, so as a worker it predicts with an export.
FROM base AS pipeline
RUN pip install --constraint /src/requirements.txt "cagbert[dask,onnx]"
USER 1000
CMD ["cagbert", "inject", "--help"]


# Everything, so it can also be a worker for any job. torch's Linux wheel carries its own CUDA libraries, and the host
# needs the NVIDIA container toolkit.
FROM base AS trainer
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install --constraint /src/requirements.txt "cagbert[train,onnx,serve,search,dask]"
USER 1000
CMD ["cagbert", "train", "--help"]


# The server for an export. For --backend torch, or an index with a sentence model, use the trainer's image.
FROM base AS server
RUN pip install --constraint /src/requirements.txt "cagbert[onnx,serve]"
USER 1000
EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
CMD ["cagbert", "serve", "--run", "run", "--backend", "onnx", "--host", "0.0.0.0"]


# A worker for Flink, Spark and Dataflow, which start a container through Beam's own entry point. It refuses a job from
# another release of Beam, which is why pyproject.toml allows only this one.
FROM apache/beam_python3.11_sdk:2.78.0 AS sdk

FROM base AS beam
RUN pip install --constraint /src/requirements.txt "cagbert[onnx]" "apache-beam[gcp]==2.78.0" \
    && install --directory --owner cagbert /opt/apache /var/opt/google
COPY --from=sdk /opt/apache/beam /opt/apache/beam
USER 1000
WORKDIR /cache
ENTRYPOINT ["/opt/apache/beam/boot"]
