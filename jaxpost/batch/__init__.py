"""Runs code that was written for one dataset over many: jit, vmap, chunks, threads and seeds."""
