"""The kinds of model, a folder each. Only the package's front doors import them."""
