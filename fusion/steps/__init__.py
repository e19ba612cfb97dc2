"""The functions behind the commands. Each computes, and then writes its files and its share of the report."""
