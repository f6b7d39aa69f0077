"""What takes the space on a disk, what is growing, and what could go. It only reads."""
