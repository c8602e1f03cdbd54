# DATA is a folder that user 1000 can write, with a jobs.toml in it that has output = "shards".
# DATASET names the dataset in it to train on (default: reviews).
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm job
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm trainer
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm exporter
#   DATA=/srv/data docker compose --file docker/compose.yaml up server
# With a table in [runs] that has an export, this does the first three, and replaces a model only if it is no worse:
#   DATA=/srv/data docker compose --file docker/compose.yaml run --rm nightly
# Nothing here has authentication, so only the server's port is published, and only on this machine.
# No service names its image, since services that build one name at once can fail. They still share their layers.
name: cagbert

x-service: &service
  init: true
  volumes:
    - ${DATA:?Set DATA to the folder with jobs.toml}:/data
    - cache:/cache

x-pipeline: &pipeline
  <<: *service
  build: {context: .., dockerfile: docker/Dockerfile, target: pipeline}

x-trainer: &trainer
  <<: *service
  build: {context: .., dockerfile: docker/Dockerfile, target: trainer}

x-with-gpus: &with-gpus
  <<: *trainer
  shm_size: 2gb
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  scheduler:
    <<: *pipeline
    command: [dask, scheduler, --port, "8786", --no-dashboard]

  worker:
    <<: *service
    # With WORKER_TARGET=trainer, the workers also run torch and sentence models.
    build: {context: .., dockerfile: docker/Dockerfile, target: "${WORKER_TARGET:-pipeline}"}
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
    <<: *with-gpus
    command: [cagbert, train, --shards, "shards/${DATASET:-reviews}", --output, "runs/${DATASET:-reviews}"]
    profiles: [train]

  # The server has no torch, and runs what this writes.
  exporter:
    <<: *trainer
    command: [cagbert, export, --run, "runs/${DATASET:-reviews}"]
    profiles: [export]

  nightly:
    <<: *with-gpus
    command: [cagbert, run, --config, jobs.toml, --json]
    profiles: [nightly]

  server:
    <<: *service
    build: {context: .., dockerfile: docker/Dockerfile, target: server}
    command: [cagbert, serve, --run, "runs/${DATASET:-reviews}", --backend, onnx, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 35s
    profiles: [serve]

volumes:
  cache:
