"""From a design to a fit, and from a fit to its tables. It joins the engine's arrays with the design's names.

The modules here make the fit, or serve every topic. Each sub-package is a topic, and starts from `fitted.Fit`.
"""
