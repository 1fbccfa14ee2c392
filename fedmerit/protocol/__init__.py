"""The rules of a round, with no chain, no IPFS and no clock."""
