from pydantic import Field

from odp.sql.identifiers import TableId
from odp.tasks.base import BaseTask, odp_task
from odp.tasks.registry import CompileContext


@odp_task("external")
class External(BaseTask):
    """A table or other asset that something outside odp produces. A failed check blocks downstream assets."""

    destination_table_id: str | None = Field(None, description="Its table. Default: the key's last two parts.")
    location: str | None = Field(None, description="With a catalog: the directory or URI of its Delta table.")

    def get_table(self, key: str) -> TableId:
        return super().get_table(key) or TableId.from_parts(key.split("/"))

    def describe_io(self, context: CompileContext) -> None:
        super().describe_io(context)
        if self.location and not context.settings.has_catalog:
            context.report_error("location needs a catalog resource in dagster_config.", "location")

    def run(self) -> None:
        return None
