"""Runs one harvest, and reports its errors without dlt's wrappers."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from dlt.extract.exceptions import ResourceExtractionError
from dlt.pipeline.exceptions import PipelineStepFailed

from odp.runtime.errors import OdpError
from odp.sql.identifiers import TableId
from odp.tasks import user_code
from odp.tasks.base import ExternalLoad, Rows, Step
from odp.tasks.dlt.configuration import use_harvest_configuration
from odp.tasks.dlt.external import load_to_destination
from odp.tasks.dlt.extraction import extract_rows
from odp.tasks.dlt.params import DltParams

_MAX_CAUSES = 20


def run_harvest(params: DltParams, step: Step, table: TableId) -> Rows | ExternalLoad:
    started_at, destination = datetime.now(UTC), params.destination or "duckdb"
    with use_harvest_configuration(params, step), _unwrap_errors():
        output = (load_to_destination if params.is_external(step.settings) else extract_rows)(params, step, table)
    output.metadata.update(
        started_at=started_at.isoformat(),
        finished_at=datetime.now(UTC).isoformat(),
        dataset_name=table.schema,
        destination_name=destination,
        destination_type=f"dlt.destinations.{destination}",
    )
    return output


@contextmanager
def _unwrap_errors() -> Iterator[None]:
    """Report the first cause, which dlt wraps in several layers of advice about pending packages."""
    try:
        yield
    except Exception as error:
        chain: list[BaseException] = [error]
        while chain[-1].__cause__ and len(chain) < _MAX_CAUSES:
            chain.append(chain[-1].__cause__)
        own_errors = [cause for cause in chain if isinstance(cause, OdpError)]
        unwrapped = [cause for cause in chain if not isinstance(cause, PipelineStepFailed | ResourceExtractionError)]
        cause = [*own_errors, *unwrapped, chain[-1]][0]
        raise OdpError(str(cause) if isinstance(cause, OdpError) else user_code.format_user_error(cause)) from error
