"""The values of a formula's expressions: its operators, functions and bases."""
