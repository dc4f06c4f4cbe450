"""One model fitted to many responses: the fits, and their long tables."""
