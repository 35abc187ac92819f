"""Maps a run-time DuckDB error to the line of the file that holds the SQL."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from odp.runtime.errors import LocatedError, SourceLocation
from odp.sql.analysis import format_subquery
from odp.sql.errors import ErrorDetails, enable_json_errors, format_error, parse_error
from odp.sql.statements import Statement
from odp.sql.tokens import get_line_number, list_code_tokens

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

REPLAY_TIMEOUT_SECONDS = 5
MAX_SNIPPET_LENGTH = 200


class SqlError(LocatedError):
    """Raised when an asset's SQL fails. `snippet` is the source line, with its templates not rendered."""

    def __init__(self, location: SourceLocation, message: str, snippet: str) -> None:
        super().__init__(location, message)
        self.snippet = snippet

    def __str__(self) -> str:
        return f"{super().__str__()}\n    {self.snippet}"


class TrackedStatements(list[str]):
    """Statement texts that record which statement an iteration has reached."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        super().__init__(statement.text for statement in statements)
        self._statements = statements
        self.current: Statement | None = None

    def __iter__(self) -> Iterator[str]:
        for statement in self._statements:
            self.current = statement
            yield statement.text
        self.current = None


@dataclass(frozen=True)
class SqlSource:
    # The location of the template's first line.
    location: SourceLocation
    template: str
    # The template, rendered for one run.
    sql: str

    def create_error(self, message: str, line: int) -> SqlError:
        """Return an error at the one-based `line` of the rendered SQL."""
        index = self._get_template_line_index(line - 1)
        snippet = self.template.split("\n")[index].strip()
        if len(snippet) > MAX_SNIPPET_LENGTH:
            # A cut between words cannot split a secret, which redaction would then miss.
            snippet = f"{snippet[:MAX_SNIPPET_LENGTH].rpartition(' ')[0]} …"
        return SqlError(SourceLocation(self.location.file, self.location.line + index), message, snippet)

    @contextmanager
    def locate_script_errors(
        self, connection: Connection, statements: Sequence[Statement], min_index: int = 0
    ) -> Iterator[list[str]]:
        """Yield the texts of `statements` to execute on `connection`, and convert their errors to `SqlError`."""
        import duckdb

        texts = TrackedStatements(statements)
        enable_json_errors(connection)
        try:
            yield texts
        except duckdb.Error as error:
            if not (statement := texts.current) or _is_environment_error(error):
                raise
            details = parse_error(error, statement.text)
            index = details.span.start if details.span else list_code_tokens(statement.text)[0].start
            line = get_line_number(self.sql, max(statement.start + index, min_index))
            raise self.create_error(details.message, line) from error
        connection.execute("RESET errors_as_json")

    def store_query_result(self, connection: Connection, query: Statement) -> str:
        """Store the rows of one of the script's queries in a temporary table, and return its name."""
        table_name = f"_odp_result_{uuid.uuid4().hex}"
        prefix, first_index = f"CREATE TEMP TABLE {table_name} AS FROM ", list_code_tokens(query.text)[0].start
        text = prefix + format_subquery(query.text[first_index:])
        statement = Statement(query.statement_type, query.start + first_index - len(prefix) - 1, text)
        with self.locate_script_errors(connection, [statement], query.start + first_index) as texts:
            for text in texts:
                connection.execute(text)
        return table_name

    def locate_query_error(self, error: Exception, connection: Connection, query: str) -> Exception:
        """Return the exception to raise for an error of a generated statement that contains `query`.

        DuckDB's position refers to the generated statement, so `query` is executed again on its own.
        """
        import duckdb

        if _is_environment_error(error):
            return error
        statement = f"EXPLAIN ANALYZE {query}"
        details = _replay_statement(connection, statement, type(error))
        if details is None and isinstance(error, duckdb.IOException):
            return error
        tokens = list_code_tokens(self.sql)
        index = tokens[0].start
        # An error in a view or a macro has a position in its definition, which rarely fits this statement.
        if details and details.span and _is_token_span(statement, details.span):
            code = self.sql[index : next(token.end for token in reversed(tokens) if token.text != ";")]
            if 0 <= (offset := statement.find(code)) <= details.span.start:
                index += details.span.start - offset
            else:
                # The query was rewritten, so look for the text that the error refers to.
                text = statement[details.span]
                index = next((token.start for token in tokens if self.sql.startswith(text, token.start)), index)
        return self.create_error(format_error(error), get_line_number(self.sql, index))

    def _get_template_line_index(self, line_index: int) -> int:
        """Convert a line index of `sql`. A template or its value may span several lines."""
        from difflib import SequenceMatcher

        lines, template_lines = self.sql.split("\n"), self.template.split("\n")
        if len(lines) != len(template_lines):
            matcher = SequenceMatcher(None, lines, template_lines, autojunk=False)
            for _, start, end, template_start, template_end in matcher.get_opcodes():
                if start <= line_index < end:
                    line_index = max(min(template_start + line_index - start, template_end - 1), 0)
                    break
        return min(line_index, len(template_lines) - 1)


def _is_token_span(sql: str, span: slice) -> bool:
    tokens = list_code_tokens(sql)
    starts, ends = {token.start for token in tokens}, {token.end for token in tokens}
    return span.start in starts and span.stop in starts | ends


def _is_environment_error(error: Exception) -> bool:
    """Return whether the error is independent of the SQL text, as a conflict or an interrupt is."""
    import duckdb

    return isinstance(
        error,
        duckdb.TransactionException | duckdb.InterruptException | duckdb.OutOfMemoryException | duckdb.FatalException,
    )


def _replay_statement(connection: Connection, statement: str, error_type: type[Exception]) -> ErrorDetails | None:
    """Return the details of the `error_type` that `statement` raises within the timeout, if it does."""
    import duckdb

    # The error may have aborted the connection's transaction.
    with closing(connection.cursor()) as cursor:
        timer = threading.Timer(REPLAY_TIMEOUT_SECONDS, cursor.interrupt)
        timer.start()
        try:
            enable_json_errors(cursor).execute(statement).fetchall()
        except duckdb.Error as error:
            return parse_error(error, statement) if isinstance(error, error_type) else None
        finally:
            timer.cancel()
            timer.join()
    return None
