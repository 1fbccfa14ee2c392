"""A chain and an IPFS daemon on loopback."""
