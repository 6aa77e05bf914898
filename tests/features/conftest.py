import pytest

from .helpers import RATE, speech, write, write_vosk


@pytest.fixture(autouse=True)
def soundfile():
    pytest.importorskip("kaldi_native_fbank")
    return pytest.importorskip("soundfile")


@pytest.fixture
def recordings(workdir, soundfile):
    """In the working folder: three WAV files of two speakers, wav.scp, spk2utt and the folder `vosk`."""
    samples = {key: speech(seconds, seed=ord(key)) for key, seconds in zip("abc", (1.3, 0.4, 7), strict=True)}
    for key, values in samples.items():
        soundfile.write(f"{key}.wav", values, RATE)
    write("wav.scp", "a a.wav\nb cat b.wav |\nc c.wav\n")
    write("spk2utt", "one a b\ntwo c\n")
    write_vosk("vosk")
    return samples
