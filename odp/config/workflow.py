"""The models of a workflow file."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from odp.config.validation import FieldError, Model, Names


def _require_pattern(pattern: str, rule: str) -> AfterValidator:
    compiled = re.compile(pattern, re.ASCII)

    def validate_text(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"{text!r} is not valid here: {rule}.")
        return text

    return AfterValidator(validate_text)


def _validate_timezone(name: str) -> str:
    from zoneinfo import ZoneInfo

    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"{name} is not a time zone. Use a name such as Europe/Paris.") from error
    return name


def _validate_cron(text: str) -> str:
    from croniter import croniter

    if not (len(text.split()) == 5 or text.startswith("@")) or not croniter.is_valid(text, strict=True):
        raise ValueError(f"{text!r} is not a cron schedule. Give five fields, such as '30 6 * * *', or @daily.")
    return text


AssetKey = Annotated[
    str, _require_pattern(r"[\w-]+(/[\w-]+)*", "use letters, digits, _ and -, with / between the parts")
]
Identifier = Annotated[str, _require_pattern(r"\w+", "use only letters, digits and _")]
TagKey = Annotated[str, _require_pattern(r"([\w.-]{1,63}/)?[\w.-]{1,63}", "use up to 63 letters, digits, _, - and .")]
TagValue = Annotated[str, _require_pattern(r"[\w.-]{0,63}", "use up to 63 letters, digits, _, - and .")]
Owner = Annotated[str, _require_pattern(r"team:\w+|[^@\s]+@[^@\s]+\.\w+", "give an email address or team:name")]
Timezone = Annotated[str, AfterValidator(_validate_timezone)]
Cron = Annotated[str, AfterValidator(_validate_cron)]


class Retries(Model):
    max_retries: int = Field(ge=0, description="Attempts after the first.")
    delay: float = Field(1, ge=0, description="Seconds before the first retry.")
    backoff: Literal["exponential", "linear", "none"] = Field("exponential", description="How the delay grows.")


class Chart(Model):
    type: Literal["bar", "line", "scatter", "histogram"] = Field(description="The kind of chart.")
    x: str = Field(description="The column on the x axis.")
    y: str | None = Field(None, description="The column on the y axis; bars and lines sum it. Default: count rows.")
    color: str | None = Field(None, description="The column that splits the marks by colour.")
    title: str | None = Field(None, description="The chart's name in the UI.")

    @model_validator(mode="after")
    def _validate_axes(self) -> Self:
        if self.type == "scatter" and not self.y:
            raise ValueError("a scatter chart needs y.")
        return self


def _expand_retry_count(value: object) -> object:
    return {"max_retries": value} if isinstance(value, int) else value


class AssetEntry(Model):
    asset_key: AssetKey = Field(description="The asset's name. Its last two parts name its table.")
    task_type: str = Field(description="The task type that produces the asset.")
    params: dict[str, Any] | None = Field(None, description="The task's params.")
    description: str | None = Field(None, description="Shown in the UI and stored as the table's comment.")
    group_name: Identifier | None = Field(None, description="The asset's group in the UI.")
    depends_on: Names = Field([], description="Parents that the task's SQL and inputs do not show.")
    makes: Names = Field([], description="Tables that a shell command or a task of your own writes.")
    tags: dict[TagKey, TagValue] = Field({}, description="Dagster tags.")
    owners: list[Owner] = Field([], description="Email addresses, or `team:name`.")
    retries: Annotated[
        Retries | None, BeforeValidator(_expand_retry_count, json_schema_input_type=int | Retries | None)
    ] = Field(None, description="A count, or `max_retries`, `delay` and `backoff`.")
    automation: Literal["eager"] | None = Field(None, description="`eager` runs it after its parents succeed.")
    preview: bool | None = Field(None, description="Whether the UI shows its first rows. Default: `previews`.")
    example: dict[str, str] = Field({}, description="Column values of one record to follow downstream.")
    stats: dict[str, str] = Field({}, description="Named SQL aggregates to plot over time.")
    charts: list[Chart] = Field([], description="Charts to draw after each publish.")
    column_descriptions: dict[str, str] = Field({}, description="Shown in the UI and stored as column comments.")
    column_lineage: dict[str, Names] = Field({}, description="For each column, its sources as `asset/key.column`.")


class CheckEntry(Model):
    asset_key: str = Field(description="The asset that the checks guard.")
    check_file_path: str = Field(description="A SodaCL file, from the `soda` resource's `checks_dir`.")
    data_source: str | None = Field(None, description="A name in `configuration.yml`. Default: the warehouse.")
    blocking: bool = Field(True, description="Whether a failure stops the data from being published.")
    description: str | None = Field(None, description="Shown in the UI.")
    scope: Literal["partition", "table"] = Field("partition", description="What a partition run's checks see.")
    samples_limit: int | None = Field(None, ge=0, le=1000, description="Failing rows shown; 0 for none.")
    samples_columns: Names = Field([], description="The only columns that failing rows show.")


class Partitioning(Model):
    start: str | None = Field(None, description="The first partition, in `fmt`.")
    schedule_type: Literal["HOURLY", "DAILY", "WEEKLY", "MONTHLY"] | None = Field(None, description="The length.")
    cron_schedule: Cron | None = Field(None, description="The windows' bounds, instead of `schedule_type`.")
    values: list[str] | None = Field(None, min_length=1, description="A static list of keys, instead of windows.")
    end: str | None = Field(None, description="Where the windows stop, in `fmt`.")
    timezone: Timezone = Field("UTC", description="The zone of the windows' bounds.")
    fmt: str | None = Field(None, description="The keys' format. Default: `%Y-%m-%d`, with `-%H:%M` for HOURLY.")
    minute_offset: int = Field(0, ge=0, le=59, description="The minute at which windows start.")
    hour_offset: int = Field(0, ge=0, le=23, description="The hour at which windows start.")
    day_offset: int | None = Field(None, ge=0, le=31, description="The day of the week (0 is Sunday) or month.")
    end_offset: int = Field(0, description="Windows to add after the last complete one.")

    @property
    def key_format(self) -> str:
        return self.fmt or ("%Y-%m-%d-%H:%M" if self.schedule_type == "HOURLY" else "%Y-%m-%d")

    @property
    def window_cron_schedule(self) -> str | None:
        minute, hour, day = self.minute_offset, self.hour_offset, self.day_offset
        schedules = {
            "HOURLY": f"{minute} * * * *",
            "DAILY": f"{minute} {hour} * * *",
            "WEEKLY": f"{minute} {hour} * * {day or 0}",
            "MONTHLY": f"{minute} {hour} {day or 1} * *",
        }
        return self.cron_schedule or schedules.get(str(self.schedule_type))

    def parse_timestamp(self, text: str) -> datetime:
        try:
            return datetime.strptime(text, self.key_format)
        except ValueError:
            return datetime.fromisoformat(text)

    @model_validator(mode="after")
    def _validate_partitioning(self) -> Self:
        explicit_fields = self.model_fields_set
        if [self.schedule_type, self.cron_schedule, self.values].count(None) != 2:
            raise ValueError("give exactly one of schedule_type, cron_schedule and values.")
        if self.values:
            if invalid_fields := sorted(explicit_fields - {"values"}):
                raise FieldError(
                    invalid_fields[0], f"{invalid_fields[0]} is for time windows, not for a list of values."
                )
            if len(set(self.values)) < len(self.values) or not all(self.values):
                raise FieldError("values", "each value must be unique and not empty.")
            return self
        offsets = ["minute_offset", "hour_offset", "day_offset"]
        offset_count = {None: 0, "HOURLY": 1, "DAILY": 2}.get(self.schedule_type, 3)
        if invalid_fields := [name for name in offsets[offset_count:] if getattr(self, name)]:
            raise FieldError(
                invalid_fields[0], f"{invalid_fields[0]} is not valid with {self.schedule_type or 'cron_schedule'}."
            )
        if self.schedule_type == "WEEKLY" and (self.day_offset or 0) > 6:
            raise FieldError("day_offset", "day_offset for WEEKLY is 0 (Sunday) to 6.")
        if self.start is None:
            raise ValueError("start is missing. Add it.")
        for name, text in (("start", self.start), ("end", self.end)):
            try:
                _ = text and self.parse_timestamp(text)
            except ValueError:
                raise FieldError(name, f"{name} {text} does not match the format {self.key_format}.") from None
        return self


class PartitionEntry(Model):
    assets: Names = Field(description="The assets that are partitioned in this way.")
    params: Partitioning


class CronParams(Model):
    cron_schedule: Cron = Field(description="Five fields, or `@hourly`, `@daily`, `@weekly` or `@monthly`.")
    timezone: Timezone = Field("UTC", description="The zone in which the schedule is read.")
    default_status: Literal["RUNNING", "STOPPED"] = Field("RUNNING", description="The state that it starts in.")
    tags: dict[str, str] = Field({}, description="Tags for its runs.")


class PartitionScheduleParams(Model):
    minute_of_hour: int | None = Field(None, ge=0, le=59, description="Default: when the window closes.")
    hour_of_day: int | None = Field(None, ge=0, le=23, description="In the partitions' time zone.")
    day_of_week: int | None = Field(None, ge=0, le=6, description="For weekly partitions; 0 is Sunday.")
    day_of_month: int | None = Field(None, ge=1, le=31, description="For monthly partitions.")
    default_status: Literal["RUNNING", "STOPPED"] = Field("RUNNING", description="The state that it starts in.")
    tags: dict[str, str] = Field({}, description="Tags for its runs.")


class ScheduleParams(Model):
    schedule_kind: Literal["cron", "partition"]
    schedule_params: dict[str, Any] | None = None


class SensorParams(Model):
    sensor_kind: str
    sensor_params: dict[str, Any] | None = None
    interval: int = Field(30, ge=1, description="The minimum seconds between evaluations.")


class TriggerEntry(Model):
    trigger_id: Identifier = Field(description="The schedule's or sensor's name.")
    trigger_type: Literal["schedule", "sensor"] = Field(description="What starts the job.")
    description: str | None = Field(None, description="Shown in the UI.")
    params: dict[str, Any] = Field(description="`schedule_kind` and `schedule_params`, or the same for a sensor.")


class JobEntry(Model):
    job_id: Identifier = Field(description="The job's name.")
    asset_selection: Names = Field(min_length=1, description="Dagster selection strings; the job has their union.")
    description: str | None = Field(None, description="Shown in the UI.")
    only_changed: bool = Field(False, description="Whether it leaves unchanged assets as they are.")
    tags: dict[TagKey, str] = Field({}, description="Tags for its runs.")
    triggers: list[TriggerEntry] | None = Field(None, description="Its schedules and sensors.")


class Workflow(Model):
    assets: list[AssetEntry] | None = None
    soda_checks: list[CheckEntry] | None = None
    partitions: list[PartitionEntry] | None = None
    jobs: list[JobEntry] | None = None
