"""Where the galaxy is, and what a network sees of it."""
