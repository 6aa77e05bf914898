"""Networks as torch modules, and the way back to a model file. Importing a module of it imports torch.

stored        from a component's arrays back to the fields of its file
frames        which frames of each node a minibatch needs
components    a submodule for each component: its tensors, and what it does in training
executor      the offline executor, run on those submodules
updates       learning-rate factors and the orthonormal constraint
torch_module  the module that users hold
derivatives   what `thconv backward` computes with it
"""
