"""Figures drawn from finished numbers, with matplotlib."""
