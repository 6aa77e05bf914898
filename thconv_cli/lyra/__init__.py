"""Lyra v0.0.2's causal conditioning stack: its weight files, number formats, engines and packet window."""
