"""The self-organizing map, and the projection of cells through it (EmbedSOM)."""
