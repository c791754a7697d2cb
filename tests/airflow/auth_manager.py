"""Airflow's simple auth manager has no rights for single DAGs, so this one adds one."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class PerDagAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **request):
        if user.username == "outsider" and getattr(details, "id", None) != "deferred":
            return False
        return super().is_authorized_dag(user=user, details=details, **request)
