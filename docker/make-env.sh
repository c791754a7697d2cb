#!/bin/sh
# Writes .env beside this script, with new random secrets for compose.yaml.
set -eu
cd "$(dirname "$0")"
if [ -e .env ]; then
    echo "$PWD/.env exists, and the database may depend on it. Remove it to start again." >&2
    exit 1
fi
umask 077
random() { head -c "$1" /dev/urandom | base64 | tr -d '\n' | tr '+/' '-_'; }
cat > .env <<END
COMPOSE_PROJECT_NAME=mr-dag
POSTGRES_PASSWORD=$(random 24)
AIRFLOW_ADMIN_PASSWORD=$(random 18)
AIRFLOW_FERNET_KEY=$(random 32)
AIRFLOW_JWT_SECRET=$(random 66)
AIRFLOW_SECRET_KEY=$(random 24)
END
echo "Log in to Airflow as admin, with AIRFLOW_ADMIN_PASSWORD from $PWD/.env"
