# DATA is a folder that user 1000 can write, with a jobs.toml in it that has output = "shards".
# DATASET names the dataset in it to train on (default: reviews).
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm job
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm trainer
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm exporter
#   DATA=/srv/data docker compose --file docker/compose.yaml up server
# Nothing here has authentication, so only the server's port is published, and only on this machine.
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

x-trainer: &trainer
  image: cagbert-trainer
  build:
    context: ..
    dockerfile: docker/trainer.Dockerfile
  init: true
  volumes: *volumes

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
    command: [cagbert, inject, --config, jobs.toml, --runner, DaskRunner, --dask_client_address, "tcp://scheduler:8786"]
    depends_on: [worker]
    profiles: [job]

  trainer:
    <<: *trainer
    command: [cagbert, train, --shards, "shards/${DATASET:-reviews}", --output, "runs/${DATASET:-reviews}"]
    shm_size: 2gb
    profiles: [train]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  # The server has no torch, and runs what this writes.
  exporter:
    <<: *trainer
    command: [cagbert, export, --run, "runs/${DATASET:-reviews}"]
    profiles: [export]

  server:
    image: cagbert-server
    build:
      context: ..
      dockerfile: docker/server.Dockerfile
    init: true
    command: [cagbert, serve, --run, "runs/${DATASET:-reviews}", --backend, onnx, --host, 0.0.0.0]
    volumes: *volumes
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 35s
    profiles: [serve]

volumes:
  cache:
