"""One module per ledger version."""
