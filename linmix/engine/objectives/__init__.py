"""What a fit minimises, as a function of its parameters and for a batch: the value and its derivatives."""
