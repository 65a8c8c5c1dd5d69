"""Sources in, a checksummed manifest out."""
