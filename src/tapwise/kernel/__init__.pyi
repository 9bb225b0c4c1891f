from .auto import AutoKernelFilter as AutoKernelFilter
