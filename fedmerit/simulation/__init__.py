"""Federations in memory, with no chain and no IPFS: `simulate` and `study`."""
