"""An interpreter for the part of Go's templates that a config may use."""

from collections.abc import Iterable, Sequence
from typing import Any

from protodns.config.templates.functions import FUNCTIONS, source_name
from protodns.config.templates.parser import (
    Block,
    Call,
    Constant,
    Operand,
    Parser,
    Pipeline,
    Statement,
)
from protodns.config.templates.values import (
    NO_VALUE,
    ZERO,
    Budget,
    Subject,
    TemplateError,
    check_length,
    field_of,
    shown,
    type_name,
)
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

MAX_SOURCE = 16_384  # characters
# Of blocks, through calls of templates too. It keeps Python's own stack well within its limit.
_MAX_DEPTH = 64

# Variables by name, the innermost block's last.
_Scopes = tuple[dict[str, Any], ...]


class Template:
    """Raises `InvalidInput` for a text that is wrong whatever the object. Threads may share it."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_SOURCE:
            raise InvalidInput(f"it has over {MAX_SOURCE:,} characters; shorten it")
        parser = Parser(text)
        self._block = parser.parse()
        self._defined = parser.defined

    def render(self, subject: Subject) -> str:
        """Raises `TemplateError`."""
        run = _Run(subject, self._defined)
        try:
            run.block(self._block, subject.fields, ({"$": subject.fields},), 0)
        except TemplateError as error:
            raise TemplateError(f"in {quoted(run.action)}: {error}") from None
        return "".join(run.output)

    def entries(self, subject: Subject, setting: str) -> tuple[str, ...] | str:
        """What it prints between commas, or else why it fails."""
        try:
            parts = self.render(subject).split(",")
        except TemplateError as error:
            return f"{setting} fails on it, {error}; correct the object or the template"
        return tuple(sorted({part.strip().removesuffix(".") for part in parts} - {""}))


class _Run:
    def __init__(self, subject: Subject, defined: dict[str, Block]) -> None:
        self.output: list[str] = []
        self.action = ""
        self._subject = subject
        self._defined = defined
        self._budget = Budget()
        self._length = 0

    def block(self, block: Block, dot: Any, scopes: _Scopes, depth: int) -> str:
        """Returns `break` or `continue` if one ended it."""
        if depth > _MAX_DEPTH:
            raise TemplateError(f"its templates call each other over {_MAX_DEPTH} deep")
        for item in block:
            self._budget.spend()
            if isinstance(item, str):
                self._write(item)
            elif jump := self._statement(item, dot, scopes, depth + 1):
                return jump
        return ""

    def _write(self, text: str) -> None:
        self._length += len(text)
        check_length(self._length)
        self.output.append(text)

    def _statement(self, statement: Statement, dot: Any, scopes: _Scopes, depth: int) -> str:
        self.action, keyword, pipeline = statement.text, statement.keyword, statement.pipeline
        if keyword in ("break", "continue"):
            return keyword
        if keyword in ("if", "with", "range"):
            scopes = (*scopes, {})
        value = self._pipeline(pipeline, dot, scopes) if pipeline else None
        if keyword == "template":
            return self.block(self._defined[statement.name], value, ({"$": value},), depth)
        assert pipeline
        if keyword == "range":
            items = self._items(value, len(pipeline.variables))
            for key, item in items or ():
                self._budget.spend()
                for name, bound in zip(reversed(pipeline.variables), (item, key), strict=False):
                    _scope_of(name, scopes)[name] = bound
                if self.block(statement.body, item, (*scopes, {}), depth) == "break":
                    break
            if items:
                return ""
        elif not keyword:
            if not pipeline.variables:
                self._write(NO_VALUE if value is None else shown(value, self._budget))
        elif value:
            return self.block(statement.body, value if keyword == "with" else dot, scopes, depth)
        return self.block(statement.otherwise, dot, scopes, depth)

    def _items(self, value: Any, variables: int) -> Iterable[tuple[Any, Any]] | None:
        """Keys or positions, with their values. None if there are none."""
        if isinstance(value, dict):
            self._budget.spend(len(value))
            return [(key, value[key]) for key in sorted(value)] or None
        if isinstance(value, list):
            return enumerate(value) if value else None
        if type(value) is int and variables < 2:
            return enumerate(range(value)) if value > 0 else None
        if value is None or value is ZERO:
            return None
        raise TemplateError(f"it cannot range over {type_name(value)}")

    def _pipeline(self, pipeline: Pipeline, dot: Any, scopes: _Scopes) -> Any:
        value = self._operand(pipeline.commands[0], dot, scopes)
        for command in pipeline.commands[1:]:
            assert isinstance(command, Call)
            value = self._call(command.function, (*command.arguments, Constant(value)), dot, scopes)
        for name in pipeline.variables:
            (_scope_of(name, scopes) if pipeline.assigns else scopes[-1])[name] = value
        return value

    def _operand(self, operand: Operand, dot: Any, scopes: _Scopes) -> Any:
        self._budget.spend()
        if isinstance(operand, Constant):
            return operand.value
        if isinstance(operand, Call):
            return self._call(operand.function, operand.arguments, dot, scopes)
        start = operand.start
        if isinstance(start, Pipeline):
            value = self._pipeline(start, dot, scopes)
        else:
            value = dot if start == "." else _scope_of(start, scopes)[start]
        self._budget.spend(len(operand.fields) // 4)
        for name in operand.fields:
            value = field_of(value, name, self._budget, typed=self._subject.typed)
        return value

    def _call(self, name: str, arguments: Sequence[Operand], dot: Any, scopes: _Scopes) -> Any:
        values = []
        for argument in arguments:
            values.append(value := self._operand(argument, dot, scopes))
            if name in ("and", "or") and bool(value) == (name == "or"):
                break
        if name in ("and", "or"):
            return values[-1]
        self._budget.scan(sum([len(value) for value in values if isinstance(value, str)]))
        if (run := FUNCTIONS[name].run) is None:
            return source_name(values[0]) == self._subject.source
        result = run(self._budget, *values)
        if isinstance(result, str) and name != "index":
            self._budget.scan(len(result))
        return result


def _scope_of(name: str, scopes: _Scopes) -> dict[str, Any]:
    for scope in reversed(scopes):
        if name in scope:
            return scope
    # Its declaration stood in an argument that `and` or `or` skipped.
    raise TemplateError(f"the variable {quoted(name)} has no value")
