from .dense import LSSVR as LSSVR
from .dense import MultiScaleLSSVR as MultiScaleLSSVR
from .sparse import SparseLSSVC as SparseLSSVC
from .sparse import SparseLSSVR as SparseLSSVR
