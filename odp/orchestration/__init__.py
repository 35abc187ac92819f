"""The project as Dagster assets, checks, jobs, schedules, sensors and executor."""
