"""nnet3 models, from their bytes to their output. In the order that a model passes through:

nnet, descriptors, components   read the file
lower                           turns it into a graph of ops
optimise                        makes that graph smaller
schedule                        works out which times each node computes
executor                        runs it on a backend, as frames arrive
chunks, stream                  feed it, by Kaldi's rules
network                         holds these together
torch_module                    runs the graph with gradients
"""
