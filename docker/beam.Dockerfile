# A worker for Flink, Spark and Dataflow, which start a container through Beam's own entry point.
# docker build --file docker/beam.Dockerfile --tag cagbert-beam .
FROM apache/beam_python3.11_sdk:2.78.0 AS sdk

FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 XDG_CACHE_HOME=/cache NUMBA_CACHE_DIR=/cache/numba

WORKDIR /src
COPY pyproject.toml requirements.txt README.md ./
COPY cagbert cagbert
COPY kg kg
COPY pipeline pipeline
COPY training training
RUN pip install --constraint requirements.txt . "apache-beam[gcp]==2.78.0" \
    && NUMBA_CACHE_DIR="" cagbert compile \
    && useradd --create-home --uid 1000 cagbert \
    && install --directory --owner cagbert /cache /opt/apache /var/opt/google
COPY --from=sdk /opt/apache/beam /opt/apache/beam

USER 1000
WORKDIR /cache
ENTRYPOINT ["/opt/apache/beam/boot"]
