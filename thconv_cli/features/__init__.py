"""From audio to a network's inputs: MFCC and fbank, pitch, CMVN, online i-vectors, and model folders.

Each stage has `push`, which returns the rows that have become known, and `finish`, which returns the rest.
The rows do not depend on how the input was cut.
"""
