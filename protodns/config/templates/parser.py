"""From the text of a Go template to its tree."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, Union

from msgspec import Struct

from protodns.config.templates.functions import FUNCTIONS, source_name
from protodns.config.templates.values import FIELDS, TemplateError
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSE = re.compile(r"([ \t\r\n]-)?\}\}")
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n])
    |(?P<literal>"(?:[^"\\\n]|\\.)*"|`[^`]*`|'(?:[^'\\\n]|\\.)+'
        |[+-]?\.?[0-9](?:[eE][+-]|[\w.])*)
    |(?P<field>\.\w+)|(?P<variable>\$\w*)|(?P<word>\w+)|(?P<mark>:=|[=|(),.])""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{3}|.)")
_ESCAPES = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True))
MAX_NESTING = 32
_CONSTANTS = {"true": True, "false": False, "nil": None}


class Token(Struct, frozen=True):
    # The name of a group of `_TOKEN`.
    kind: str
    text: str
    # Whether it follows the last token with no space between, as the second field of `.A.B` does.
    attached: bool


class Action(Struct, frozen=True):
    tokens: list[Token]
    # As written, for messages.
    text: str


def pieces(text: str) -> Iterator[str | Action]:
    position, trim = 0, False
    while True:
        opening = _OPEN.search(text, position)
        plain = text[position : opening.start() if opening else None]
        plain = plain.lstrip(_SPACE) if trim else plain
        if plain := plain.rstrip(_SPACE) if opening and opening[1] else plain:
            yield plain
        if opening is None:
            return
        if text.startswith("/*", opening.end()):
            end = text.find("*/", opening.end() + 2)
            closing = _CLOSE.match(text, end + 2) if end >= 0 else None
            if closing is None:
                raise InvalidInput("a comment is not closed; end it with */}}")
        else:
            tokens, closing = _tokens(text, opening)
            yield Action(tokens, text[opening.start() : closing.end()])
        position, trim = closing.end(), bool(closing[1])


def _tokens(text: str, opening: re.Match[str]) -> tuple[list[Token], re.Match[str]]:
    tokens, position, attached = [], opening.end(), False
    while not (closing := _CLOSE.match(text, position)):
        match = _TOKEN.match(text, position)
        if match is None:
            if text[position : position + 1] in ("", "}"):
                raise InvalidInput(f"{quoted(text[opening.start() :])} is not closed; add }}}}")
            fix = "close the quote" if text[position] in "\"'`" else "put it in quotes"
            if text[position] in "-/":
                fix = 'read such a key with index, as in (index .Labels "a-b")'
            start = quoted(text[opening.start() : position + 1])
            raise InvalidInput(f"{start} ends in a character that cannot stand there; {fix}")
        if match.lastgroup != "space":
            tokens.append(Token(str(match.lastgroup), match[0], attached))
        position, attached = match.end(), match.lastgroup != "space"
    return tokens, closing


def literal(text: str) -> Any:
    """The value of a string, character or number."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if text[0] == "`":
            return text[1:-1].replace("\r", "")
        if text[0] == "'":
            return ord(_ESCAPE.sub(_unescape, text[1:-1]))
        if text[0] == '"':
            unquoted = _ESCAPE.sub(_unescape_in_string, text[1:-1])
            return unquoted.encode(errors="surrogateescape").decode(errors="replace")
        if re.fullmatch(r"[+-]?[0-9_]*(\.[0-9_]*([eE].*)?|[eE].*)", text):
            return float(text)
        number = int(text, 8 if re.fullmatch("[+-]?0[0-9]+", text) else 0)
        if -(2**63) <= number < 2**63:
            return number
    raise InvalidInput(f"{quoted(text)} is no string or number of Go's; correct it")


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return _ESCAPES[code]
    return chr(int(code, 8) if code.isdigit() else int(code[1:], 16))


def _unescape_in_string(match: re.Match[str]) -> str:
    """There a hexadecimal or octal escape is one byte of UTF-8, and not a character."""
    character = _unescape(match)
    if match[1][0] in "uU":
        return character
    return character.encode("latin-1").decode(errors="surrogateescape")


_END = Token("end", "", False)


class Constant(Struct, frozen=True):
    value: Any


class Path(Struct, frozen=True):
    """Fields of the dot (`.`), of a variable, or of a pipeline in parentheses."""

    start: Union[str, "Pipeline"]
    fields: tuple[str, ...]


class Call(Struct, frozen=True):
    function: str
    arguments: tuple["Operand", ...]


Operand = Constant | Path | Call


class Pipeline(Struct, frozen=True):
    # Each after the first is a call, and gets the result before it as its last argument.
    commands: tuple[Operand, ...]
    variables: tuple[str, ...] = ()
    # Whether the variables exist already: `=` in place of `:=`.
    assigns: bool = False


class Statement(Struct, frozen=True):
    # `if`, `with`, `range`, `template`, `break`, `continue`, or empty for a plain pipeline.
    keyword: str
    text: str
    pipeline: Pipeline | None = None
    body: "Block" = ()
    otherwise: "Block" = ()
    # The template that it calls.
    name: str = ""


Block = tuple[str | Statement, ...]


class _Scope(Struct):
    variables: list[str]
    # Those of `.` and `$` that are known to be the object, whose fields can be checked.
    objects: frozenset[str]
    in_range: bool = False

    def inner(self) -> "_Scope":
        return _Scope([*self.variables], self.objects, self.in_range)


class Parser:
    def __init__(self, text: str) -> None:
        self.defined: dict[str, Block] = {}
        self._called: set[str] = set()
        self._pieces = pieces(text)
        self._tokens: deque[Token] = deque()
        self._action = ""

    def parse(self) -> Block:
        try:
            block, ending = self._block(_Scope(["$"], frozenset(".$")), 0)
            if ending:
                raise InvalidInput("it has no if, with or range before it; remove it")
        except InvalidInput as error:
            where = f"in {quoted(self._action)}: " if self._action else ""
            raise InvalidInput(f"{where}{error}") from None
        if unknown := self._called - self.defined.keys():
            raise InvalidInput(f"no template is called {quoted(min(unknown))}; define it")
        return block

    def _block(self, scope: _Scope, depth: int) -> tuple[Block, str]:
        """The statements up to an `else` or `end`, and which of them it is."""
        _check_depth(depth)
        block: list[str | Statement] = []
        while True:
            self._action = ""
            if (piece := next(self._pieces, None)) is None:
                return tuple(block), ""
            if not isinstance(piece, Action):
                block.append(piece)
                continue
            self._tokens, self._action = deque(piece.tokens), piece.text
            if ending := self._take("else", "end"):
                return tuple(block), ending
            if statement := self._statement(scope, depth):
                block.append(statement)

    def _closed_block(self, scope: _Scope, depth: int, *endings: str) -> tuple[Block, str]:
        opening = self._action
        block, ending = self._block(scope, depth + 1)
        if ending not in endings:
            self._action = opening
            raise InvalidInput("its {{end}} is missing; add it")
        if ending == "end":
            self._finish()
        return block, ending

    def _statement(self, scope: _Scope, depth: int) -> Statement | None:
        text = self._action
        if keyword := self._take("if", "with", "range"):
            return self._control(keyword, scope.inner(), depth)
        if keyword := self._take("define", "block", "template"):
            return self._template(keyword, scope, depth)
        if keyword := self._take("break", "continue"):
            if not scope.in_range:
                raise InvalidInput("it is outside any range; remove it")
            statement = Statement(keyword, text)
        else:
            statement = Statement("", text, self._pipeline(scope, depth))
        self._finish()
        return statement

    def _control(self, keyword: str, scope: _Scope, depth: int) -> Statement:
        text = self._action
        pipeline = self._pipeline(scope, depth, most_variables=2 if keyword == "range" else 1)
        self._finish()
        inside = scope.inner()
        inside.in_range |= keyword == "range"
        if keyword != "if":
            inside.objects -= {"."}
        body, ending = self._closed_block(inside, depth, "else", "end")
        otherwise: Block = ()
        if ending == "else" and keyword != "range" and self._take(keyword):
            otherwise = (self._control(keyword, scope, depth + 1),)
        elif ending == "else":
            self._finish()
            otherwise, _ = self._closed_block(scope, depth, "end")
        return Statement(keyword, text, pipeline, body, otherwise)

    def _template(self, keyword: str, scope: _Scope, depth: int) -> Statement | None:
        text, token = self._action, self._next()
        if token.kind != "literal" or not isinstance(name := literal(token.text), str):
            raise InvalidInput("the template's name is missing; give it in quotes")
        has_data = keyword == "block" or (keyword == "template" and self._tokens)
        pipeline = self._pipeline(scope, depth) if has_data else None
        self._finish()
        if keyword != "template":
            if name in self.defined or (keyword == "define" and depth):
                raise InvalidInput("define each template once, and at the top level")
            self.defined[name], _ = self._closed_block(_Scope(["$"], frozenset()), depth, "end")
        self._called.add(name)
        return None if keyword == "define" else Statement("template", text, pipeline, name=name)

    def _pipeline(self, scope: _Scope, depth: int, most_variables: int = 1) -> Pipeline:
        _check_depth(depth)
        variables, assigns = self._declaration(scope, most_variables)
        commands = [self._command(scope, depth, piped=False)]
        while self._take("|") and self._peek().text not in ("", ")"):  # Go allows a last "|".
            commands.append(self._command(scope, depth, piped=True))
        scope.variables += variables
        if "$" in variables:
            scope.objects -= {"$"}
        return Pipeline(tuple(commands), variables, assigns)

    def _declaration(self, scope: _Scope, most: int) -> tuple[tuple[str, ...], bool]:
        for count in range(1, most + 1):
            ahead = [self._peek(offset) for offset in range(2 * count)]
            names, marks = ahead[::2], [token.text for token in ahead[1::2]]
            declares = marks[-1] in (":=", "=") and marks[:-1] in ([], [","])
            if declares and all(token.kind == "variable" for token in names):
                for token in ahead:
                    self._next()
                    if token.kind == "variable" and marks[-1] == "=":
                        _check_variable(token.text, scope)
                return tuple(token.text for token in names), marks[-1] == "="
        return (), False

    def _command(self, scope: _Scope, depth: int, *, piped: bool) -> Operand:
        operands = [self._operand(scope, depth)]
        while self._peek().text not in ("", "|", ")"):
            if self._peek().attached:
                raise InvalidInput(f"{quoted(self._peek().text)} cannot stand there; correct it")
            operands.append(self._operand(scope, depth))
        first, *arguments = operands
        for argument in arguments:
            if isinstance(argument, Call):
                _check_call(argument, piped=False)
        if isinstance(first, Call):
            return _check_call(Call(first.function, tuple(arguments)), piped=piped)
        if arguments or piped or first == Constant(None):
            raise InvalidInput("a function is missing; start the command with one")
        return first

    def _operand(self, scope: _Scope, depth: int) -> Operand:
        token = self._next()
        start: str | Pipeline = token.text
        fields = []
        if token.kind == "literal":
            return Constant(literal(token.text))
        if token.kind == "word":
            return _word(token.text)
        if token.text == ".":
            return Path(".", ())
        if token.kind == "field":
            start, fields = ".", [token.text[1:]]
        elif token.kind == "variable":
            _check_variable(token.text, scope)
        elif token.text == "(":
            start = self._pipeline(scope, depth + 1)
            if not self._take(")"):
                raise InvalidInput("a parenthesis is not closed; close it")
        else:
            raise InvalidInput("a value is missing; give one")
        while self._peek().kind == "field" and self._peek().attached:
            fields.append(self._next().text[1:])
        if fields and isinstance(start, str) and start in scope.objects and fields[0] not in FIELDS:
            nearest = get_close_matches(fields[0].title(), sorted(FIELDS), 1, 0)[0]
            raise InvalidInput(
                f"an object has no field {quoted(fields[0])}; the nearest is .{nearest}, "
                "and .Object holds all its JSON keys"
            )
        return Path(start, tuple(fields))

    def _peek(self, offset: int = 0) -> Token:
        return self._tokens[offset] if offset < len(self._tokens) else _END

    def _next(self) -> Token:
        return self._tokens.popleft() if self._tokens else _END

    def _take(self, *texts: str) -> str:
        return self._next().text if self._peek().text in texts else ""

    def _finish(self) -> None:
        if self._tokens:
            raise InvalidInput(f"{quoted(self._peek().text)} cannot stand there; remove it")


def _word(word: str) -> Operand:
    if word in _CONSTANTS:
        return Constant(_CONSTANTS[word])
    if word not in FUNCTIONS:
        known = ", ".join(sorted(FUNCTIONS))
        raise InvalidInput(f"there is no function {quoted(word)}; use one of {known}")
    return Call(word, ())


def _check_call(call: Call, *, piped: bool) -> Call:
    function, count = FUNCTIONS[call.function], len(call.arguments) + piped
    if not function.least <= count <= function.most:
        wanted = f"at least {function.least}" if count < function.least else function.most
        raise InvalidInput(f"{call.function} has {count} of its arguments; give it {wanted}")
    match call:
        case Call("isSource", (Constant(value),)):
            try:
                source_name(value)
            except TemplateError as error:
                raise InvalidInput(f"{error}; correct it") from None
    return call


def _check_variable(name: str, scope: _Scope) -> None:
    if name not in scope.variables:
        raise InvalidInput(f"the variable {quoted(name)} is not declared; declare it with :=")


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InvalidInput(f"it nests over {MAX_NESTING} deep; flatten it")
