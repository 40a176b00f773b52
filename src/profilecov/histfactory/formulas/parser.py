"""Text to a list of arithmetic steps. The text is never run as code."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from profilecov.errors import InputError, suggestion

# Each level takes a few frames of Python's stack, which has a thousand.
MAX_NESTING = 100

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d]\w*(?:\[[0-9]+\])?|`[^`]+`)
      | (?P<symbol>\*\*|[<>=!]=|::|\S)
      | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_ARGUMENT_COUNTS = {"exp": 1, "log": 1, "sqrt": 1, "abs": 1, "pow": 2}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Step(NamedTuple):
    """One step of a stack machine.

    "number" and "name" push `argument`. Any other operation replaces that many entries by one.
    """

    operation: str
    argument: Any


class Formula(NamedTuple):
    """An expression, as steps in postfix order."""

    steps: tuple[Step, ...]

    @classmethod
    def of(cls, operand: str | float) -> "Formula":
        """A lone name or number."""
        is_name = isinstance(operand, str)
        return cls((Step("name", operand) if is_name else Step("number", float(operand)),))

    @classmethod
    def applying(cls, operation: str, *operands: "Formula") -> "Formula":
        """An operation, such as "sum" or "product", on other formulas."""
        steps = (step for operand in operands for step in operand.steps)
        return cls((*steps, Step(operation, len(operands))))

    @property
    def names(self) -> tuple[str, ...]:
        """The names that it uses, in order."""
        return tuple({name: None for operation, name in self.steps if operation == "name"})

    def substituted(self, formulas: Mapping[str, "Formula"]) -> "Formula":
        """This formula with some of its names replaced."""
        steps: list[Step] = []
        for step in self.steps:
            replaced = step.operation == "name" and step.argument in formulas
            steps += formulas[step.argument].steps if replaced else [step]
        return Formula(tuple(steps))


def parse(text: str, *, cpp: bool = False) -> Formula:
    """Read a formula, or raise an `InputError` that points at the fault.

    With `cpp` it is read as ROOT reads it: there are comparisons and `?:`, and the quotient of two
    integers is an integer.
    """
    parser = _Parser(text, cpp)
    parser.expression()
    if parser.kind != "end":
        parser.unexpected("an operator")
    return Formula(tuple(parser.steps))


class _Parser:
    """Recursive descent. Each rule adds its steps, and returns whether C++ would see an integer."""

    def __init__(self, text: str, cpp: bool) -> None:
        self.text, self.cpp = text, cpp
        self.steps: list[Step] = []
        self.depth = self.stop = self.start = 0
        self.kind = self.token = ""
        self.advance()

    def advance(self) -> str:
        """Move on to the next token, and return the one left behind."""
        match = _TOKEN.match(self.text, self.stop)
        assert match is not None
        passed, self.kind = self.token, str(match.lastgroup)
        self.token, (self.start, self.stop) = match[self.kind], match.span(self.kind)
        return passed

    def emit(self, operation: str, argument: Any) -> None:
        self.steps.append(Step(operation, argument))

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        position = self.start if position is None else position
        before, after = self.text[:position][-40:], self.text[position:][:30]
        excerpt = " ".join(f"{before} --> {after}".split())
        raise InputError(f"at character {position + 1} ({excerpt}), {problem}")

    def unexpected(self, wanted: str) -> NoReturn:
        found = "the formula ends" if self.kind == "end" else f"there is '{self.token[:40]}'"
        self.fail(f"{found} where {wanted} should be.")

    def expect(self, symbol: str) -> None:
        if self.token != symbol:
            self.unexpected(f"'{symbol}'")
        self.advance()

    def descend(self) -> None:
        """Enter a parenthesis, an argument, an exponent or a branch."""
        if self.depth > MAX_NESTING:
            self.fail(f"the formula is nested more than {MAX_NESTING} deep. Split it into several.")
        self.depth += 1

    def expression(self) -> bool:
        self.descend()
        integer = self.sum()
        if self.cpp and self.token in _COMPARISONS:
            comparison = self.advance()
            self.sum()
            self.emit(comparison, 2)
            integer = True
        if self.cpp and self.token == "?":
            self.advance()
            integer = self.expression()
            self.expect(":")
            integer &= self.expression()
            self.emit("select", 3)
        self.depth -= 1
        return integer

    def sum(self) -> bool:
        integer, count = self.product(), 1
        while self.token in ("+", "-"):
            integer &= self.product()  # The sign is read as the term's own.
            count += 1
        if count > 1:
            self.emit("sum", count)
        return integer

    def product(self) -> bool:
        integer, count = self.power(), 1
        while self.token in ("*", "/"):
            divides = self.advance() == "/"
            if divides and integer and count > 1:
                self.emit("product", count)
                count = 1
            integer &= self.power()
            if divides and integer:
                self.emit("quotient", 2)
                continue
            if divides:
                self.steps += [Step("number", -1.0), Step("pow", 2)]
            count += 1
        if count > 1:
            self.emit("product", count)
        return integer

    def power(self) -> bool:
        """Signs, which bind less tightly than a power, then an operand and its exponent."""
        negative = False
        while self.token in ("+", "-"):
            negative ^= self.advance() == "-"
        integer = self.operand()
        if self.token in ("**", "^"):
            self.advance()
            self.descend()
            self.power()
            self.depth -= 1
            self.emit("pow", 2)
            integer = False
        if negative:
            self.steps += [Step("number", -1.0), Step("product", 2)]
        return integer

    def operand(self) -> bool:
        kind, start = self.kind, self.start
        if kind not in ("number", "name") and self.token != "(":
            self.unexpected("a number, a name or '('")
        token = self.advance()
        if kind == "number":
            integer = self.cpp and token.isdigit()
            if not math.isfinite(float(token)):
                self.fail("the number is too large.", start)
            if integer and token[0] == "0" and float(token) > 7:
                self.fail("C++ reads a leading zero as octal. Remove it.", start)
            self.emit("number", float(token))
            return integer
        if token == "(":
            integer = self.expression()
            self.expect(")")
            return integer
        if self.token not in ("(", "::"):
            self.emit("name", token.strip("`"))
            return False

        if token not in _ARGUMENT_COUNTS:
            hint = suggestion(token, _ARGUMENT_COUNTS)
            self.fail(f"'{token[:40]}' is not a known function. {hint}", start)
        self.expect("(")
        integer = self.expression()
        if _ARGUMENT_COUNTS[token] == 2:
            self.expect(",")
            self.expression()
        self.expect(")")
        if token == "sqrt":
            self.steps += [Step("number", 0.5), Step("pow", 2)]
        else:
            self.emit(token, _ARGUMENT_COUNTS[token])
        return integer and token == "abs"
