"""What a study consists of: its file, its runs and its folder."""
