"""Every method, once. The daemon and the in-process commands both call it."""
