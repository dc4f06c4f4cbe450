"""Classical analysis of variance: error strata, repeated measures and random terms. See docs/methods/anova.md."""
