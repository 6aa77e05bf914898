"""nnet3 models, from what a file holds to their output. Each part imports only from those above it:

ops        what a node can compute
graph      the nodes of a model, optimised and scheduled
compiled   their weights and programs on a backend
offline    the executor for chunks that are alike, and for autograd
live       the executor for streams
job        whole utterances, on either executor
training   networks as torch modules
export     networks as ONNX models
network    holds these together
"""
