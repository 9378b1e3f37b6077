"""A weight for each codeword: triplets, the quadratic programme and its solvers, and idf."""
