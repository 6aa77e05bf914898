"""Whole jobs: a network, a way to cut utterances, and where their i-vectors come from."""
