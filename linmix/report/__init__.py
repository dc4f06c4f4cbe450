"""What linmix shows: summaries and tables as text, HTML and LaTeX, and plots."""
