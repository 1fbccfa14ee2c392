"""Local training: a pure function of the spec, a model, rows and a seed."""
