from dataclasses import dataclass
@dataclass
class Suppressor:
    @classmethod
    def empty(cls,a,b): return cls()
