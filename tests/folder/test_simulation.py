"""Counting the frames of a recording that comes in pieces, beside features that really get the pieces."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thconv_cli.features.frames import Frames
from thconv_cli.features.spectral import FbankOptions
from thconv_cli.folder.simulation import Feeding, frames_ready


@given(st.integers(1, 2000), st.floats(0.002, 0.3), st.integers(11, 30), st.integers(3, 11), st.booleans())
def test_the_count_is_that_of_a_stream(num_samples, seconds, length, shift, snip_edges):
    options = FbankOptions(
        8000, frame_length=length, frame_shift=shift, snip_edges=snip_edges, num_mel_bins=3
    )
    ends, stream = Feeding(seconds).piece_ends(num_samples, 8000), Frames(options, 8000)
    pieces = np.split(np.zeros(num_samples, np.int16), ends)
    assert all(0 < len(piece) <= seconds * 8000 + 0.001 for piece in pieces)
    counts = np.cumsum([len(stream.push(piece)) for piece in pieces[:-1]])
    assert frames_ready(ends, 8000, options).tolist() == counts.tolist()
