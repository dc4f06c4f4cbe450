"""Linear algebra on batches of small, dense and sparse matrices. Nothing here knows of models."""
