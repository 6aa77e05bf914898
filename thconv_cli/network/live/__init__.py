"""The live executor: utterances that arrive in pieces, alone or in a pool."""
