"""Text to a syntax tree, with R's operators and precedence."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from linmod.errors import LinmodError
from linmod.formula.nodes import Call, Chain, Dot, Indexed, Literal, Name, Node, Unary, join, read_number

MAX_LENGTH = 1_000_000
MAX_NESTING = 100
_NAME = re.compile(r"`[^`]*`|[\w.]+")

_NOT, _COMPARISON, _SIGN, _POWER = 3, 4, 9, 10
PRECEDENCE = {
    **dict.fromkeys(["|", "||"], 1),
    **dict.fromkeys(["&", "&&"], 2),
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], _COMPARISON),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/", "%", "//"], 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    **dict.fromkeys(["^", "**"], _POWER),
}

_TOKEN = re.compile(
    r"""(?P<space>\s+|\#[^\n]*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
      | (?P<name>(?:(?:splines|stats|base)::)?(?:[\w.]|[^\x00-\x7f\s])+)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<backticked>`(?:[^`\\]|\\.)*`)
      | (?P<operator>%in%|%/%|%%|\*\*|//|&&|\|\||[=!<>]=|[-+*/^:~()\[\],=<>!&|%])
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)


def _unquote(text: str) -> str:
    return _ESCAPE.sub(_unescape, text[1:-1])


class _Parser:
    def __init__(self, text: str) -> None:
        # A name counts as one character, so that a saved formula of very many columns can be read back.
        if len(text) > MAX_LENGTH and (len(text) > 50 * MAX_LENGTH or len(_NAME.sub("x", text)) > MAX_LENGTH):
            raise LinmodError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
        self.text = text
        self.depth = self.height = 0
        self.past_bar = False
        self.tokens = [self.checked(match) for match in _TOKEN.finditer(text) if match.lastgroup != "space"]
        self.tokens.append(_Token("end", "", len(text.rstrip())))
        self.tokens.reverse()

    def checked(self, match: re.Match[str]) -> _Token:
        kind, text, start = str(match.lastgroup), match[0], match.start()
        if kind == "other" and text in "\"'`":
            raise self.error(f"this {text} is never closed", start)
        if kind == "other" and text == "$":
            raise self.error("unexpected '$'; name the column alone, and pass its frame as data", start)
        if kind == "other" or (kind == "name" and not text.isascii()):
            for place, character in enumerate(text, start):
                if character not in ".:" and not ("a" + character).isidentifier():
                    described = unicodedata.name(character, "control character").lower()
                    raise self.error(
                        f"unexpected {character!r} ({described}); a name that holds it goes in backticks",
                        place,
                    )
        return _Token(kind, text, start)

    def error(self, problem: str, place: int) -> LinmodError:
        start = max(0, place - 60)
        before = ("..." if start else "") + self.text[start:place]
        line = before + self.text[place : place + 30] + ("..." if len(self.text) > place + 30 else "")
        line = "".join(character if character.isprintable() else " " for character in line)
        indent = sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in before)
        return LinmodError(
            f"cannot read the formula at character {place + 1}: {problem}\n  {line}\n  {' ' * indent}^"
        )

    def unexpected(self, expected: str) -> LinmodError:
        token = self.tokens[-1]
        problem = f"expected {expected}, found " + (repr(token.text[:30]) if token.text else "the end")
        if token.kind in ("name", "number"):
            problem += "; a name with spaces or a leading digit goes in backticks, as in `my x`"
        elif token.text == "=":
            problem += "; ~ follows the response, and == compares"
        return self.error(problem, token.start)

    def take(self, text: str) -> bool:
        found = self.tokens[-1].text == text
        if found:
            self.tokens.pop()
        return found

    def finish(self) -> None:
        if self.tokens[-1].kind != "end":
            raise self.unexpected("an operator")

    def expression(self, floor: int = 0) -> Node:
        """Operands joined by operators that bind more tightly than `floor`."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.too_deep()
        outer, self.height = self.height, 0
        node = self.operand()
        opening = self.tokens[-1].start
        if self.past_bar and self.take("["):
            node = Indexed.of(node, self.arguments("]", opening))
        self.height += 1
        while (level := PRECEDENCE.get(self.tokens[-1].text, 0)) > floor:
            rest: list[tuple[str, Node]] = []
            while PRECEDENCE.get(self.tokens[-1].text) == level:
                token = self.tokens.pop()
                if rest and level == _COMPARISON:
                    raise self.error("comparisons do not chain; join them with &", token.start)
                rest.append((token.text, self.expression(level - 1 if level == _POWER else level)))
            node = Chain(node, tuple(rest))
            self.height += 1
        # A left operand sinks deeper in the tree with each operator that follows it.
        if self.height > 2 * MAX_NESTING:
            raise self.too_deep()
        self.depth, self.height = self.depth - 1, max(outer, self.height)
        return node

    def too_deep(self) -> LinmodError:
        return self.error(f"it is nested more than {MAX_NESTING} deep", self.tokens[-1].start)

    def operand(self) -> Node:
        kind, text, start = self.tokens[-1]
        if kind == "end" or (kind == "operator" and text not in ("+", "-", "!", "(", "[")):
            raise self.unexpected("a name, a number or '('")
        self.tokens.pop()
        if kind == "number":
            return Literal(read_number(text.rstrip("L")), text)
        if kind == "string":
            return Literal(_unquote(text), text)
        if text == "(":
            inner = self.expression()
            self.close(")", start)
            return Unary("(", inner)
        if text == "[":
            return Call("[", self.arguments("]", start))
        if kind == "operator":
            return Unary(text, self.expression(_NOT if text == "!" else _SIGN))
        if text == ".":
            return Dot()
        name = _unquote(text) if kind == "backticked" else text.rpartition("::")[2]
        if not name:
            raise self.error("a name cannot be empty", start)
        opening = self.tokens[-1].start
        return Call(name, self.arguments(")", opening)) if self.take("(") else Name(name)

    def arguments(self, closer: str, opening: int) -> tuple[tuple[str | None, Node], ...]:
        arguments = []
        while self.tokens[-1].text not in (closer, ""):
            keyword = None
            if self.tokens[-2].text == "=" and self.tokens[-1].kind in ("name", "backticked", "string"):
                kind, keyword, _ = self.tokens.pop()
                keyword = keyword if kind == "name" else _unquote(keyword)
                self.tokens.pop()
            arguments.append((keyword, self.expression()))
            if not self.take(","):
                break
        self.close(closer, opening)
        return tuple(arguments)

    def close(self, closer: str, opening: int) -> None:
        if self.tokens[-1].kind == "end":
            raise self.error(f"this '{self.text[opening]}' is never closed", opening)
        if not self.take(closer):
            raise self.unexpected(f"an operator or '{closer}'")


def parse_sides(text: str) -> tuple[Node | None, Node]:
    """The left side, if there is one, and the right side of a formula."""
    parser = _Parser(text)
    left = None if parser.tokens[-1].text == "~" else parser.expression()
    if not parser.take("~"):
        raise parser.unexpected("'~', as in y ~ x")
    sections = [parser.expression(PRECEDENCE["|"])]
    while parser.take("|"):
        parser.past_bar = True
        sections.append(parser.expression(PRECEDENCE["|"]))
    if len(sections) > 1 and parser.take("~"):
        parser.past_bar = False
        sections[-1] = join("~", [sections[-1], parser.expression(PRECEDENCE["|"])])
    if (token := parser.tokens[-1]).text in ("|", "||"):
        raise parser.error(
            "absorbed factors follow one bar and instruments come last, as in y ~ x | firm | price ~ cost; "
            "a random term goes in parentheses, as in (1 | g), and a logical 'or' inside I()",
            token.start,
        )
    parser.finish()
    return left, join("|", sections)


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Node:
    """The tree of an expression that has no `~`, such as `log(exposure)`."""
    parser = _Parser(text)
    node = parser.expression()
    parser.finish()
    return node


def with_rounded_labels(text: str) -> str:
    """The same expression, spelled so that labels round its long integers to 15 digits, as R's do."""
    return _TOKEN.sub(
        lambda token: (
            token[0] + ".0" * (token.lastgroup == "number" and len(token[0]) > 15 and token[0].isdigit())
        ),
        text,
    )
