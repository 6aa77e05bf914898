"""Running a graph on a backend. All the state is here.

program    a graph with its weights bound to kernels
run, tape  one pass through a program, as frames arrive
chunks     whole utterances, cut by Kaldi's rules
runner     whole jobs: tables of utterances, in batches
stream     one utterance that arrives in pieces
"""
