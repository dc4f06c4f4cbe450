"""What a fit estimated: its variances, its levels' effects, and how much it explains."""
