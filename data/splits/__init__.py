"""Training, validation and test sets, folds, and scores on them."""
