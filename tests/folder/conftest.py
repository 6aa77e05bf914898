from tests.features.conftest import recordings, soundfile

__all__ = ["recordings", "soundfile"]
