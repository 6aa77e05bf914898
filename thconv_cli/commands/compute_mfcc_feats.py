"""thconv compute-mfcc-feats"""

from typing import Any

from ..features.spectral import MfccOptions
from .common.audio_options import feature_options, write_features
from .common.options import command


@command(
    example="""
        thconv compute-mfcc-feats --config=conf/mfcc.conf scp:wav.scp ark,scp:feats.ark,feats.scp
        thconv compute-mfcc-feats --dither=0 --allow-downsample speech.flac ark,t:-
    """
)
@feature_options(MfccOptions)
def main(**options: Any) -> None:
    """Compute MFCCs, as Kaldi's compute-mfcc-feats does.

    AUDIO is an rspecifier of recordings, or one audio file, keyed by its stem.
    Formats other than 16-bit WAV need thconv[audio].
    """
    write_features(MfccOptions, **options)
