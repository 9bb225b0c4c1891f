"""Seeded test signals: noises, channels, rooms and chaotic series."""
