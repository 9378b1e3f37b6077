"""What every stage shares: input conversion, devices, memory, progress and errors."""
