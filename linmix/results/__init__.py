"""What a fit returns: `Results`, and the tables, summary and figures that it puts together."""

from linmix.results.results import Results

__all__ = ["Results"]
