"""What a sweep does next, given what its trials say. Knows nothing of Ray."""
