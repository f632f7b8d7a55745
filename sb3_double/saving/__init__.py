"""The stored format: safe to write, safe to read, and free of internal names."""
