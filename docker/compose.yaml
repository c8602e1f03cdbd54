# DATA is a folder that user 1000 can write, with a jobs.toml in it.
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm job
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm trainer
# Dask has no authentication, so no port is published.
name: cagbert

x-pipeline: &pipeline
  image: cagbert-pipeline
  build:
    context: ..
    dockerfile: docker/pipeline.Dockerfile
  init: true
  volumes: &volumes
    - ${DATA:?Set DATA to the folder with jobs.toml}:/data
    - cache:/cache

services:
  scheduler:
    <<: *pipeline
    command: [dask, scheduler, --port, "8786", --no-dashboard]

  worker:
    <<: *pipeline
    # Dask counts the mapped store's pages, and pauses at 80% of the limit. Allow 1.25 × (the store's size + 1 GB).
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard, --memory-limit, "${WORKER_MEMORY:-4GB}"]
    depends_on: [scheduler]
    deploy:
      replicas: 2

  job:
    <<: *pipeline
    command: [cagbert-inject, --config, jobs.toml, --runner, DaskRunner, --dask_client_address, "tcp://scheduler:8786"]
    depends_on: [worker]
    profiles: [job]

  trainer:
    image: cagbert-trainer
    build:
      context: ..
      dockerfile: docker/trainer.Dockerfile
    init: true
    command: [cagbert-train, --shards, "shards/${DATASET:-reviews}", --output, "runs/${DATASET:-reviews}"]
    volumes: *volumes
    shm_size: 2gb
    profiles: [train]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  cache:
