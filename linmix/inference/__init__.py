"""From a design to a fit, and from a fit to its tables. It joins the engine's arrays with the design's names."""
