"""Kaldi's bytes: tokens, matrices, file names and pipes, tables, HDF5. Knows no convolution."""
