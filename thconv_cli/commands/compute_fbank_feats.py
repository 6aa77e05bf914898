"""thconv compute-fbank-feats"""

from typing import Any

from ..features.spectral import FbankOptions
from .common.audio_options import feature_options, write_features
from .common.options import command


@command(
    example="""
        thconv compute-fbank-feats --config=conf/fbank.conf scp:wav.scp ark,scp:feats.ark,feats.scp
        thconv compute-fbank-feats --dither=0 --allow-downsample speech.flac ark,t:-
    """
)
@feature_options(FbankOptions)
def main(**options: Any) -> None:
    """Compute mel filterbank energies, as Kaldi's compute-fbank-feats does.

    AUDIO is an rspecifier of recordings, or one audio file, keyed by its stem.
    Formats other than 16-bit WAV need thconv[audio].
    """
    write_features(FbankOptions, **options)
