"""One convolution with its weights: the three passes, the order of rows, and the edges of an utterance."""
