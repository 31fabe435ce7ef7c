"""From rows to what the engine searches over."""
