"""What the kernel says, and how to ask it. No policy."""
