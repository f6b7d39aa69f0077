"""A disk that fills: room is made at its mark, and jobs are stopped at its floor."""
