"""The `fusion` command: arguments in, one library call, words out."""
