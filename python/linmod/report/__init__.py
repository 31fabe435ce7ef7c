"""Text and HTML for finished numbers, in R's layouts. Nothing here computes a statistic."""
