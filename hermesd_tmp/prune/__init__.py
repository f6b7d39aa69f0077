"""Judging entries and removing them. It is the only code that deletes."""
