"""From an objective to its optimum, and to the ends of its profiles."""
