# The injection job, and the Dask scheduler and workers. No torch.
# docker build --file docker/pipeline.Dockerfile --tag cagbert-pipeline .
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface NUMBA_CACHE_DIR=/cache/numba

WORKDIR /src
COPY pyproject.toml requirements.txt README.md ./
COPY cagbert cagbert
COPY kg kg
COPY pipeline pipeline
COPY training training
RUN pip install --constraint requirements.txt ".[dask]" \
    && NUMBA_CACHE_DIR="" cagbert compile \
    && useradd --create-home --uid 1000 cagbert \
    && install --directory --owner cagbert /cache /data

USER 1000
WORKDIR /data
CMD ["cagbert", "inject", "--help"]
