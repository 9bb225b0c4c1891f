"""The engine of `cancel` for rooms: long paths behind a delay that drifts and jumps."""
