"""Training and embedding on a GPU, through wgpu and the shaders in `wgsl/`."""

from cytarium.gpu.adapters import DeviceError, list_devices

__all__ = ["DeviceError", "list_devices"]
