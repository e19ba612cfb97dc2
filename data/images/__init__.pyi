from .cutout import Cutout as Cutout
from .pictures import read_picture as read_picture
