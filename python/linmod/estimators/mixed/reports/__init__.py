"""The summary, the tables and the charts."""
