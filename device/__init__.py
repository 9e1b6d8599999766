"""Names of devices, such as "/job:worker/task:1/device:GPU:0".

`_parsing` turns a name into five fields and back. `device_spec` holds the fields in an immutable
class and a mutable one. `_helpers` has the functions that take either a name or a spec.
"""

from device._helpers import canonical_name, check_valid, is_device_spec, merge_device
from device.device_spec import DeviceSpecV1, DeviceSpecV2

DeviceSpec = DeviceSpecV2

__all__ = [
    "DeviceSpec",
    "DeviceSpecV1",
    "DeviceSpecV2",
    "canonical_name",
    "check_valid",
    "is_device_spec",
    "merge_device",
]
