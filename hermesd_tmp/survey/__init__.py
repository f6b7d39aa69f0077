"""Facts about entries, from the disk, the kernel and the ledger."""
