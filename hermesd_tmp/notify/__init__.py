"""Telling a person: when, in which words, and through which channel."""
