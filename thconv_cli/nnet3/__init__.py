"""Model files as they are stored, read and written without loss. Nothing here knows what can run."""
