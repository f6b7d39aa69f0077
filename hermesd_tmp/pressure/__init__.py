"""A disk that fills: space is freed at its mark, and jobs are stopped at its floor."""
