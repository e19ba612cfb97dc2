from .search import Copy as Copy
from .search import find_copies as find_copies
