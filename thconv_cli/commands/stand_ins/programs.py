"""The programs of Kaldi that have stand-ins, and the options that each takes in Kaldi 5.5."""

from typing import Literal, NamedTuple


class Program(NamedTuple):
    network_options: str  # their names; they are read as `thconv COMMAND` reads them
    num_arguments: tuple[int, ...] = (3,)
    defaults: tuple[str, ...] = ()  # where Kaldi's differ from that command's
    chunks: Literal["plain", "looped", "batch"] = "plain"
    decoder: str = ""  # Kaldi's program for the search, which reads scores in place of features
    search_options: str = ""  # those that it is given
    command: str = "compute"
    takes_own_options: bool = False  # thconv's, on its command line
    audio_options: str = ""  # if it starts from audio, those for all that comes before the network

    @property
    def options(self) -> str:
        return f"{self.network_options} {self.search_options} {self.audio_options}"


# Those of thconv's commands that Kaldi lacks.
OWN_OPTIONS = """output-node looped streaming interleaved strict precision backend algorithm num-threads
    allow-tf32"""

# Those of online2-wav-nnet3-latgen-faster that name a part of the model.
PART_OPTIONS = """mfcc-config fbank-config plp-config online-pitch-config cmvn-config global-cmvn-stats
    ivector-extraction-config"""

_EVERY = """verbose print-args acoustic-scale frame-subsampling-factor frames-per-chunk
    extra-left-context-initial debug-computation computation.debug optimization.*"""
_CHUNKED = f"{_EVERY} extra-left-context extra-right-context extra-right-context-final"
_IVECTORS = "ivectors online-ivectors online-ivector-period"
_GPU = "use-gpu cuda-*"
_BATCH = "minibatch-size edge-minibatch-size partial-minibatch-factor ensure-exact-final-context"
_COMPUTE = f"{_CHUNKED} {_IVECTORS} {_GPU} utt2spk use-priors apply-exp"
_XVECTOR = "chunk-size min-chunk-size pad-input cache-capacity cached-compiler-in use-shortcut"
_SEARCH = """verbose print-args beam beam-delta delta determinize-lattice hash-ratio
    lattice-beam max-active max-mem memory-pool-links-block-size memory-pool-tokens-block-size min-active
    minimize phone-determinize prune-interval word-determinize word-symbol-table"""
_LATTICES = f"{_SEARCH} allow-partial"
_ONLINE = """feature-type add-pitch online chunk-length do-endpointing endpoint.* num-threads-startup
    ivector-silence-weighting.silence-phones ivector-silence-weighting.silence-weight
    ivector-silence-weighting.max-state-duration"""
_DECODING = ("--acoustic-scale=0.1", "--use-priors=true")

# Four of Kaldi's default to --use-gpu=yes. A stand-in takes a GPU only when it is asked to.
PROGRAMS = {
    "nnet3-compute": Program(_COMPUTE, takes_own_options=True),
    "nnet3-compute-batch": Program(f"{_COMPUTE} {_BATCH}", chunks="batch"),
    "nnet3-xvector-compute": Program(
        f"{_CHUNKED} {_GPU} {_XVECTOR}", command="compute-xvector", takes_own_options=True
    ),
    "nnet3-latgen-faster": Program(
        f"{_CHUNKED} {_IVECTORS} utt2spk",
        (4, 5, 6),
        _DECODING,
        decoder="latgen-faster-mapped",
        search_options=_LATTICES,
    ),
    "nnet3-latgen-faster-parallel": Program(
        f"{_CHUNKED} {_IVECTORS} num-threads",
        (4, 5, 6),
        _DECODING,
        decoder="latgen-faster-mapped-parallel",
        search_options=f"{_LATTICES} num-threads num-threads-total",
    ),
    "nnet3-latgen-faster-looped": Program(
        f"{_EVERY} {_IVECTORS}",
        (4, 5, 6),
        (*_DECODING, "--extra-left-context-initial=0"),
        chunks="looped",
        decoder="latgen-faster-mapped",
        search_options=_LATTICES,
    ),
    "nnet3-latgen-faster-batch": Program(
        f"{_CHUNKED} {_IVECTORS} {_GPU} {_BATCH} num-threads",
        (4,),
        _DECODING,
        chunks="batch",
        decoder="latgen-faster-mapped-parallel",
        search_options=f"{_LATTICES} num-threads",
    ),
    "nnet3-align-compiled": Program(
        f"{_CHUNKED} {_IVECTORS} use-gpu",
        (4, 5),
        _DECODING,
        decoder="align-compiled-mapped",
        search_options="verbose print-args beam retry-beam careful self-loop-scale transition-scale",
    ),
    "online2-wav-nnet3-latgen-faster": Program(
        _EVERY,
        (5,),
        (*_DECODING, "--extra-left-context-initial=0"),
        chunks="looped",
        decoder="latgen-faster-mapped",
        search_options=_SEARCH,
        audio_options=f"{_ONLINE} {PART_OPTIONS}",
    ),
}
