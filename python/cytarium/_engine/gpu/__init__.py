"""Training and embedding on a GPU, through wgpu and the shaders in `wgsl/`."""
