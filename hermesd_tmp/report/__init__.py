"""Answers for people and programs. Nothing here removes anything."""
