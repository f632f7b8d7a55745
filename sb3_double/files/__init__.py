"""What an agent writes and reads: its own files, and exported graphs."""
