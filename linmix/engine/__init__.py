"""Arrays in, estimates out: cross-products, elimination, the criterion and its optimum. No frames and no names."""
