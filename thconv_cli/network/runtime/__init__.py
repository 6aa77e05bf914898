"""Running a graph on a backend. All the state is here.

program    a graph with its weights bound to kernels
run, tape  one pass through a program, as frames arrive
chunks     whole utterances, cut by Kaldi's rules
runner     whole jobs: tables of utterances, in batches
stepper    moves many streams forward together
stream     utterances that arrive in pieces, alone or in a pool
"""
