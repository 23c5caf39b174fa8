"""Old import paths, kept for programs and pickles that name them."""
