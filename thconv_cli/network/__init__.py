"""nnet3 models, from what a file holds to their output. Each part imports only from those above it:

ops            what a node can compute
graph          the nodes of a model, optimised and scheduled
runtime        runs them on a backend
torch_module   runs them with gradients
export         writes them as ONNX
network        holds these together
"""
