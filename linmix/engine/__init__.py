"""Arrays in, likelihoods out: cross-products, solvers and objectives. It sees no frames and no names."""
