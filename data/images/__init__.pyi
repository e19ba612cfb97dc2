from .decoding import Cutout as Cutout
from .decoding import read_picture as read_picture
