"""A Celery worker for the project's steps."""

from odp.config.settings import Settings
from odp.orchestration.definitions import get_celery_settings
from odp.runtime.errors import InvalidCommand, create_missing_extra_error


def run_worker(settings: Settings, concurrency: int, name: str | None) -> None:
    execution = settings.options.execution
    if execution.executor != "celery":
        raise InvalidCommand("a worker needs execution.executor: celery in dagster_config.")
    try:
        from dagster_celery.make_app import make_app
        from dagster_celery.tasks import create_task
    except ImportError as error:
        raise create_missing_extra_error("a worker", "celery") from error
    app = make_app(
        {"broker": execution.broker, "backend": execution.broker, "config_source": get_celery_settings(execution)}
    )
    create_task(app)
    app.worker_main(
        ["worker", f"--concurrency={concurrency}", "--loglevel=WARNING", *([f"--hostname={name}"] if name else [])]
    )
