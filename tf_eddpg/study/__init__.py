"""Studies: several configs (arms), each trained on several seeds in parallel, and compared."""
