"""The GPUs that `device="gpu"` can use."""

from cytarium._engine.gpu.adapters import DeviceError, list_devices

__all__ = ["DeviceError", "list_devices"]
