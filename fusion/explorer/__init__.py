"""The page on which a sample is browsed and labelled, and the server behind it."""
