"""Everything that yields a LogLik: arrays, sampler objects and files."""
