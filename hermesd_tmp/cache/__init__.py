"""What is managed: homes, their roots, and the inventory of entries."""
