# The server for an ONNX export, without torch. For --backend torch, use the trainer's image.
# docker build --file docker/server.Dockerfile --tag cagbert-server .
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 XDG_CACHE_HOME=/cache NUMBA_CACHE_DIR=/cache/numba

WORKDIR /src
COPY pyproject.toml requirements.txt README.md ./
COPY cagbert cagbert
COPY kg kg
COPY pipeline pipeline
COPY training training
RUN pip install --constraint requirements.txt ".[onnx,serve]" \
    && NUMBA_CACHE_DIR="" cagbert compile \
    && useradd --create-home --uid 1000 cagbert \
    && install --directory --owner cagbert /cache /data

USER 1000
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
CMD ["cagbert", "serve", "--run", "run", "--backend", "onnx", "--host", "0.0.0.0"]
