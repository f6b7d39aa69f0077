"""The managed cache of one Hermes home: surveying it, pruning it, and the state kept about it."""
