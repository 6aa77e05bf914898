"""What a node can compute, and which times of its inputs it reads for that."""
