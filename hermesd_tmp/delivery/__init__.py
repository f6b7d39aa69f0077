"""Getting a notice to a person. It runs in a process of its own, outside the daemon's sandbox."""
