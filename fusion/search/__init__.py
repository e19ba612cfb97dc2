"""Search by example, outliers, and the choice of galaxies to label. All work from embeddings alone."""
