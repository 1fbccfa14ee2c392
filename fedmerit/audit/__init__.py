"""An outsider's check of a task, from the chain and IPFS alone, or from a bundle of both."""
