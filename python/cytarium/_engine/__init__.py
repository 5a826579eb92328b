"""What a device must provide for a map, the CPU and GPU that do, and the choice between them."""
