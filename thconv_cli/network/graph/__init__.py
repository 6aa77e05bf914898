"""From a model file to what will run. It holds no state. In the order that a model passes through:

lower      turns nodes, descriptors and the `meanings` of components into a graph of ops
optimise   makes that graph smaller
recurrence makes each cycle one node
schedule   works out which times each node computes
"""
