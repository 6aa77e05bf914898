"""I-vectors that are solved for at given frames, as Kaldi's online decoder does."""

import numpy as np

from thconv_cli.features.extractor import Extractor, ExtractorFiles, IvectorOptions
from thconv_cli.features.ivectors import Speaker, extract

from .helpers import CEPS, EXTRACTOR_FILES, write_extractor


def test_rows_at_given_ends_have_seen_just_those_frames(workdir, rng):
    write_extractor(".")
    extractor = Extractor(ExtractorFiles(*EXTRACTOR_FILES.values()), IvectorOptions(ivector_period=1))
    feats, ends, speaker = (
        rng.normal(0, 20, (600, CEPS)).astype(np.float32),
        [2, 31, 32, 570],
        Speaker.new(extractor),
    )
    every = extract(extractor, feats)  # in three dimensions the steps converge, wherever they start
    np.testing.assert_allclose(
        extract(extractor, feats, speaker, ends=ends), every[np.array(ends) - 1], atol=1e-4
    )
    assert round(speaker.stats[-extractor.dim - 1] / extractor.options.posterior_scale) == 570
