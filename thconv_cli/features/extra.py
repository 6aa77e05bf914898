"""The packages of the extra `audio`, imported when they are first needed."""

from importlib import import_module
from typing import Any, Literal

from ..errors import ThconvError


def library(name: Literal["kaldi_native_fbank", "soundfile"]) -> Any:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:  # the second if soundfile finds no libsndfile
        raise ThconvError(f"audio needs {name} ({error}): pip install 'thconv[audio]'") from None
