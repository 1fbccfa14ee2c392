"""Users' files, read and encoded as the spec says."""
