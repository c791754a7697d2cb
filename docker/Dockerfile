# One image for Airflow and for Dask, so that both have the same Python and the same packages.
FROM python:3.14-slim-bookworm

RUN useradd --create-home --uid 1000 app \
    && install -d -o app -g app /data /scratch /home/app/airflow /home/app/airflow/logs

WORKDIR /opt/mr_dag
COPY pyproject.toml README.md LICENSE ./
COPY mr_dag mr_dag
RUN pip install --no-cache-dir ".[airflow,delta,s3]" "apache-airflow[postgres]==3.4.1" "bokeh>=3.1"

USER app
WORKDIR /home/app
ENV AIRFLOW_HOME=/home/app/airflow
CMD ["mr-dag", "--help"]
