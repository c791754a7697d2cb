# Postgres, Airflow and a Dask cluster of three workers. Run ./make-env.sh once, then
# `docker compose up --build`. Airflow is at http://localhost:8080, Dask at http://localhost:8787.

x-image: &image
  image: mr-dag:local
  pull_policy: never
  init: true
  restart: unless-stopped

x-airflow-environment: &airflow-environment
  AIRFLOW__API__BASE_URL: http://localhost:8080
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run make-env.sh}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run make-env.sh}
  AIRFLOW__CORE__DAGS_FOLDER: /dags
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run make-env.sh}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__PARALLELISM: "8"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?run make-env.sh}@postgres:5432/airflow
  AIRFLOW_CONN_DASK: >-
    {"conn_type": "dask", "host": "dask-scheduler", "port": 8786,
    "extra": {"dashboard_url": "http://localhost:8787"}}
  MR_DAG_CONN_ID: dask
  MR_DAG_DATA: /data

x-airflow: &airflow
  <<: *image
  environment: *airflow-environment
  networks: [database, cluster]
  volumes:
    - ../dags:/dags:ro
    - data:/data
    - airflow-logs:/home/app/airflow/logs
  depends_on:
    airflow-migrate:
      condition: service_completed_successfully

# A worker has neither the DAG folder nor a way to the database.
x-worker: &worker
  <<: *image
  command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "2", --memory-limit, 2GB]
  environment:
    DASK_MR_DAG__SCRATCH: /scratch
  networks: [cluster]
  depends_on: [dask-scheduler]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make-env.sh}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 3s
      retries: 40

  airflow-migrate:
    <<: *airflow
    # The other services use the image that this one builds.
    build:
      context: ..
      dockerfile: docker/Dockerfile
    pull_policy: build
    restart: "no"
    command: [airflow, db, migrate]
    depends_on:
      postgres:
        condition: service_healthy

  airflow-api:
    <<: *airflow
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run make-env.sh}
    command:
      - sh
      - -c
      - >-
        printf '{"admin": "%s"}' "$$ADMIN_PASSWORD"
        > "$$AIRFLOW_HOME/simple_auth_manager_passwords.json.generated"
        && exec airflow api-server
    ports: ["127.0.0.1:8080:8080"]

  airflow-scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  airflow-triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]

  airflow-dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  # Whoever reaches port 8786 can run code on the cluster, so it is not published.
  dask-scheduler:
    <<: *image
    command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
    networks: [cluster]
    ports: ["127.0.0.1:8787:8787"]

  worker-1:
    <<: *worker
    hostname: worker-1
    volumes: ["data:/data", "scratch-1:/scratch"]

  worker-2:
    <<: *worker
    hostname: worker-2
    volumes: ["data:/data", "scratch-2:/scratch"]

  worker-3:
    <<: *worker
    hostname: worker-3
    volumes: ["data:/data", "scratch-3:/scratch"]

networks:
  cluster:
  database:
    internal: true

volumes:
  airflow-logs:
  data:
  postgres:
  scratch-1:
  scratch-2:
  scratch-3:
