"""The tables that the net reads beside the image. Each is one file of this folder, which registers itself."""
