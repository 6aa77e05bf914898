"""Model folders: their layouts, their front ends, and audio streams."""
