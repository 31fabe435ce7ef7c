"""Linear equations in a fit's coefficients, such as "2*x1 - x2 = 1", as rows of a matrix."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linmod.errors import LinmodError

if TYPE_CHECKING:
    from linmod._native import Floats


_MAX_NESTING = 50
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_OPERATORS = "+-*/=(),"
_WORD = re.compile(r"[^-+*/=,\s]+")


class _Parser:
    """Recursive descent over linear forms: one weight for each coefficient, then a constant.

    Coefficient names hold operators and spaces of their own (`I(x - 1)`, `age18-25`), so at each place the
    longest name that fits is taken first. Spaces are optional inside a name's brackets.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.exact = {name: j for j, name in enumerate(names)}
        self.by_initial: dict[str, list[tuple[str, int]]] = {}
        for name in sorted(names, key=lambda name: -len("".join(name.split()))):
            self.by_initial.setdefault(name[:1], []).append((name, self.exact[name]))
        self.text = ""
        self.at = 0

    def equations(self, text: str) -> list[Floats]:
        """Forms that the text says are zero: `a` is a = 0, `a = b = c` is two, and commas separate."""
        self.text, self.at = text, 0
        forms = []
        while True:
            bracketed = self._opens_equation()
            sides = [self._sum(0)]
            while self._take("==") or self._take("="):
                sides.append(self._sum(0))
            forms += [sides[i] - sides[i + 1] for i in range(len(sides) - 1)] or sides
            if bracketed and not self._take(")"):
                raise self._error("a bracket is not closed")
            if not self._take(","):
                break
        if self._peek():
            raise self._error(f"unexpected {self._peek()!r} at position {self.at + 1}")
        if not all(form[:-1].any() for form in forms):
            raise self._error("an equation involves no coefficient")
        if not np.isfinite(forms).all():
            raise self._error("a number is too large")
        return forms

    def _opens_equation(self) -> bool:
        """Take a bracket if it holds a whole equation, as in `(a = b), (c = 1)`."""
        start = self.at
        if self._name() is None and self._take("("):
            inside = self.at
            self._sum(1)
            if self._peek() == "=":
                self.at = inside
                return True
        self.at = start
        return False

    def _error(self, reason: str) -> LinmodError:
        return LinmodError(f"in the hypothesis {self.text[:200]!r}: {reason}")

    def _peek(self) -> str:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        return self.text[self.at : self.at + 1]

    def _take(self, token: str) -> bool:
        found = bool(self._peek()) and self.text.startswith(token, self.at)
        self.at += len(token) * found
        return found

    def _sum(self, depth: int) -> Floats:
        if depth > _MAX_NESTING:
            raise self._error(f"brackets are nested more than {_MAX_NESTING} deep")
        total = self._product(depth)
        while self._peek() in ("+", "-"):
            total = total + self._product(depth)
        return total

    def _product(self, depth: int) -> Floats:
        form = self._signed(depth)
        while True:
            if self._take("/"):
                divisor = self._signed(depth)
                if divisor[:-1].any() or divisor[-1] == 0:
                    raise self._error("only division by a non-zero number is linear")
                form = form / divisor[-1]
            elif self._take("*") or (self._peek() not in "+-=)," and not form[:-1].any()):
                other = self._signed(depth)
                if form[:-1].any() and other[:-1].any():
                    raise self._error(
                        "a product of coefficients is not linear; an interaction is written a:b"
                    )
                form = form * other[-1] if form[:-1].any() else other * form[-1]
            else:
                return form

    def _signed(self, depth: int) -> Floats:
        sign = 1.0
        while self._peek() in ("+", "-"):
            sign *= -1.0 if self._peek() == "-" else 1.0
            self.at += 1
        return sign * self._atom(depth)

    def _atom(self, depth: int) -> Floats:
        form = np.zeros(len(self.names) + 1)
        if (column := self._name()) is not None:
            form[column] = 1.0
        elif number := _NUMBER.match(self.text, self.at):
            form[-1], self.at = float(number[0]), number.end()
        elif self._take("("):
            form = self._sum(depth + 1)
            if not self._take(")"):
                raise self._error("a bracket is not closed")
        elif self._peek() not in _OPERATORS and (word := _WORD.match(self.text, self.at)):
            nearest = difflib.get_close_matches(word[0][:200], self.names, n=1)
            listed = ", ".join(self.names[:20]) + ", ..." * (len(self.names) > 20)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"they are {listed}"
            raise self._error(f"{word[0][:200]!r} is not one of the fit's coefficients; {hint}")
        else:
            raise self._error(f"a coefficient or a number is missing at position {self.at + 1}")
        return form

    def _name(self) -> int | None:
        candidates = self.by_initial.get(self._peek(), [])
        for name, column in candidates:
            end = self._end_of(name)
            if end is not None:
                # Names that differ only in their spaces are told apart by an exact match.
                column, self.at = self.exact.get(self.text[self.at : end], column), end
                return column
        return None

    def _end_of(self, name: str) -> int | None:
        """Where `name` ends if it stands whole at the current place."""
        end, depth = self.at, 0
        for character in name:
            if depth and character == " ":
                continue
            while depth and self.text[end : end + 1] == " ":
                end += 1
            depth += (character == "(") - (character == ")")
            if not self.text.startswith(character, end):
                return None
            end += 1
        following = self.text[end : end + 1]
        return end if following in _OPERATORS or following.isspace() else None


def parse_hypotheses(texts: Sequence[str], names: Sequence[str]) -> tuple[Floats, Floats]:
    """The matrix L and right side c of the hypothesis L b = c."""
    parser = _Parser(names)
    with np.errstate(over="ignore", invalid="ignore"):
        forms = np.array([form for text in texts for form in parser.equations(text)])
    return forms[:, :-1], 0.0 - forms[:, -1]
