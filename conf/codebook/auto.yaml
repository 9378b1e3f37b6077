# The task's own codebook. For classifying, that is the one that suits the encoder.
