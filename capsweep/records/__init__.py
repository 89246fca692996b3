"""What a study stores on disk, which is the truth, and its mirrors."""
