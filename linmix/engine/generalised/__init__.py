"""The parts of the likelihood of a generalised model. See docs/methods/generalised.md."""
