"""Formula text to terms, by R's rules. Nothing here looks at data or runs the text."""

from linmod.formula.nodes import Name, Node, deparse, names_in, quote_name
from linmod.formula.parser import parse_expression
from linmod.formula.terms import Formula, parse, update

__all__ = [
    "Formula",
    "Name",
    "Node",
    "deparse",
    "names_in",
    "parse",
    "parse_expression",
    "quote_name",
    "update",
]
