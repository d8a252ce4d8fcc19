"""What the node keeps on disk: the spool of files and the ledger."""
