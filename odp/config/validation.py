"""Pydantic validation of a part of a document, with each error at its line."""

from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from odp.config.documents import Key, Mapping, find_line, format_scalar, to_builtin
from odp.runtime.errors import Diagnostic, Diagnostics, OdpError, SourceLocation, format_suggestion


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _ensure_list(value: object) -> object:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(_ensure_list, json_schema_input_type=str | list[str] | None)]


class FieldError(ValueError):
    """Raised by a model's validator to locate its error at one of the model's keys."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class InvalidParamsError(OdpError):
    """Raised when params are invalid once a run has rendered their templates."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


@dataclass(frozen=True)
class Node:
    """A value in a file."""

    value: Any
    file: str
    line: int = 1

    def get_location(self, *path: Key, text: bool = False) -> SourceLocation:
        return SourceLocation(self.file, find_line(self.value, path, self.line, text=text))

    def get_child(self, key: Key) -> Node:
        value = self.value.get(key) if isinstance(self.value, dict) else self.value[key]
        return Node(value, self.file, self.get_location(key).line)

    def list_items(self, key: str, diagnostics: Diagnostics) -> list[Node]:
        node = self.get_child(key)
        if isinstance(node.value, list):
            return [node.get_child(index) for index in range(len(node.value))]
        if node.value is not None:
            diagnostics.report_error(node.get_location(), f"{key} must be a list. Start each entry with a dash.")
        return []


def validate_node[M: BaseModel](
    model: type[M], node: Node, diagnostics: Diagnostics, *, templated: bool = False
) -> M | None:
    """Return the node as a `model`, or None after adding its errors to `diagnostics`.

    With `templated`, a template is accepted for a number or a boolean, and is validated once it is rendered.
    """
    value = {} if node.value is None else to_builtin(node.value)
    while True:
        try:
            return model.model_validate(value)
        except ValidationError as failure:
            errors = failure.errors()
        except Exception as failure:
            diagnostics.report_error(node.get_location(), format_validator_error(failure))
            return None
        if not [error for error in errors if _coerce_input(error, node.value, value, templated)]:
            break
    for error in errors:
        path = error["loc"]
        if isinstance(cause := error.get("ctx", {}).get("error"), FieldError):
            path += (cause.field,)
        diagnostics.report_error(node.get_location(*path), _format_message(model, error))
    return None


def format_validator_error(error: Exception) -> str:
    """Return the message for an exception that a model's own code raised on its input, which pydantic does not wrap."""
    if isinstance(error, OdpError):
        return str(error)
    return f"validation of the params raised {type(error).__name__}: {error}. Check the type of each value."


def validate_rendered[M: BaseModel](
    model: type[M], node: Node, rendered_values: dict[str, Any], *, templated: bool = False
) -> M:
    """Validate a mapping again, now that the templates in some of its values are rendered."""
    value = Mapping(node.value | rendered_values)
    vars(value).update(vars(node.value))
    if (
        result := validate_node(
            model, Node(value, node.file, node.line), diagnostics := Diagnostics(), templated=templated
        )
    ) is None:
        raise InvalidParamsError(diagnostics)
    return result


def _coerce_input(error: Any, original: Any, value: Any, templated: bool) -> bool:
    """Replace a rejected scalar with its source text, or a template with a placeholder. Return whether it did."""
    container: Any = None
    last_key: Any = None
    for key in error["loc"]:
        if (isinstance(value, dict) and key in value) or (isinstance(value, list) and isinstance(key, int)):
            container, last_key, value, original = value, key, value[key], original[key]
    if container is None:
        return False
    is_scalar = isinstance(value, int | float) or (value is None and isinstance(container, list))
    if error["type"] == "string_type" and is_scalar:
        container[last_key] = format_scalar(original)
        return True
    if templated and error["type"].endswith("_parsing") and "{{" in str(value):
        container[last_key] = 1
        return True
    return False


def _format_message(model: type[BaseModel], error: Any) -> str:
    names = [key for key in error["loc"] if isinstance(key, str)]
    name = names[-1] if names else "this entry"
    match error["type"]:
        case "extra_forbidden":
            for key in names[:-1]:
                model = _find_model(model.model_fields[key].annotation) if key in model.model_fields else model
            return (
                f"unknown key {name}. "
                f"{format_suggestion(name, (field.alias or key for key, field in model.model_fields.items()))}"
            )
        case "missing":
            return f"{name} is missing. Add it."
        case "value_error":
            return str(error["ctx"]["error"])
        case "literal_error":
            choices = [choice.strip(" '") for choice in error["ctx"]["expected"].replace(" or ", ",").split(",")]
            return f"{name} cannot be {format_scalar(error['input'])}. {format_suggestion(error['input'], choices)}"
        case "model_type" | "dict_type":
            return f"{name} must be a mapping of keys to values."
        case "string_type":
            return f"{name} has no value." if error["input"] is None else f"{name} must be text."
    return f"{name} {error['msg'].removeprefix('Input ').removeprefix('List ').removeprefix('Value ')}."


def _find_model(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next((model for argument in get_args(annotation) if (model := _find_model(argument))), None)
