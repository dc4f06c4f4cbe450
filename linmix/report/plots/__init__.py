"""Figures, on matplotlib. They draw the numbers that they are given, and nothing imports them until one is wanted."""
