"""What is stored: the ledger, leases and pins."""
