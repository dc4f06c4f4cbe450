"""From a design to a fit. This layer joins the user's names with the engine's arrays, and hides the engine.

`Fit` and `Fits` are what every method of inference starts from.

A `problem` has a `likelihood`: `gaussian_model`, with any `residual_model`, or `family_model` and the other `family_`
modules. `fit`, `fits`, `refits` and `gaps` fit it. The rest read a fit where that needs the engine: the variances
(`components`, `variance_parameters`), their sampling errors (`parameter_covariance`, `covariance_derivatives`), those
of the random effects (`conditional`), and the `profile`. `working_fit` gives a generalised fit a linear one to match.
"""
