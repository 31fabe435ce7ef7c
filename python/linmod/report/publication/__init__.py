"""One table for a paper, as text, HTML, Markdown and LaTeX."""
