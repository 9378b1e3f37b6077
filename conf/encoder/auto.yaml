# The task's own encoder. For classifying, that depends on the features and the other settings.
