"""The offline executor: whole utterances, cut by Kaldi's rules and run side by side."""
