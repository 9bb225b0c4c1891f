from .formats import read_signals as read_signals
from .models import load as load
