"""A graph made ready to run on a backend. Nothing here holds the state of an utterance."""
